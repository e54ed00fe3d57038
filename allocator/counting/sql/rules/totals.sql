-- A row for each enrolment and metric with an event that counts. The export is made of these.
-- A metric is `total` over `per`, or over 1 if it is no ratio. `before` and `per_before` are its covariate.

CREATE OR REPLACE TEMP TABLE totals AS
WITH
weighed AS (
    SELECT
        enrolment, metric, is_denominator, is_before, delay, received_at,
        NOT is_denominator AND NOT is_before AS is_total,
        CASE
            WHEN is_other_currency THEN 0
            WHEN adds_values THEN value
            WHEN needs_value AND value IS NULL THEN 0
            WHEN is_binary AND value < 0 THEN 0  -- a refund is no conversion
            ELSE 1
        END AS amount
    FROM matches
    WHERE counts
),
credited AS (
    SELECT
        enrolment, metric,
        sum(CASE WHEN is_total THEN amount ELSE 0 END) AS amounts,
        sum(CASE WHEN is_denominator AND NOT is_before THEN amount ELSE 0 END) AS pers,
        sum(CASE WHEN is_before AND NOT is_denominator THEN amount ELSE 0 END) AS befores,
        sum(CASE WHEN is_before AND is_denominator THEN amount ELSE 0 END) AS per_befores,
        max(CASE WHEN is_total THEN abs(amount) ELSE 0 END) AS largest,
        min(CASE WHEN is_total THEN delay END) AS delay,
        min(CASE WHEN is_total THEN received_at END) AS received_at
    FROM weighed
    WHERE amount <> 0
    GROUP BY enrolment, metric
)
SELECT
    enrolment, phase, grp, slot, epoch, profile, metric, delay,
    -- Refunds of 0.1 and 0.2 cancel a purchase of 0.3.
    CASE WHEN abs(amounts) < 1e-12 * largest THEN 0 ELSE capped(amounts, cap) END AS total,
    capped_per(amounts, pers, cap) AS per,
    capped(befores, cap) AS before, capped_per(befores, per_befores, cap) AS per_before,
    -- Verdicts and guardrails choose their users by when they enrolled, and watch the pipeline.
    CASE WHEN is_judged THEN enrolments.cohort ELSE 0 END AS cohort,
    CASE WHEN is_judged THEN credited.received_at END AS received_at,
    CASE WHEN is_sized THEN size_of(total, per) ELSE 0 END::SMALLINT AS size
FROM credited
JOIN enrolments USING (enrolment)
JOIN kinds USING (phase, metric);
