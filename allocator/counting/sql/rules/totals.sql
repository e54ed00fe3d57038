-- A row for each enrolment and metric with an event that counts. The export is made of these.
-- A metric is `total` over `per`, or over 1 if it is no ratio. `before` and `per_before` are its covariate.

CREATE OR REPLACE TEMP TABLE totals AS
WITH
weighed AS (
    SELECT
        enrolment, metric, is_ratio, is_binary, cap, is_denominator, is_before, delay, currency,
        NOT is_denominator AND NOT is_before AS is_total,
        adds_values AND NOT is_before AS should_have_value,
        value IS NOT NULL AS has_value,
        is_other_currency,
        CASE
            WHEN is_other_currency THEN 0
            WHEN adds_values THEN coalesce(value, 0)
            WHEN needs_value AND value IS NULL THEN 0
            WHEN is_binary AND value < 0 THEN 0  -- a refund is no conversion
            ELSE 1
        END AS amount
    FROM matches
    WHERE counts
),
credited AS (
    SELECT
        enrolment, metric, is_ratio, is_binary, cap,
        sum(CASE WHEN is_total THEN amount ELSE 0 END) AS total,
        sum(CASE WHEN is_denominator AND NOT is_before THEN amount ELSE 0 END) AS per,
        sum(CASE WHEN is_before AND NOT is_denominator THEN amount ELSE 0 END) AS before,
        sum(CASE WHEN is_before AND is_denominator THEN amount ELSE 0 END) AS per_before,
        max(CASE WHEN is_total THEN abs(amount) END) AS largest,
        min(CASE WHEN is_total AND amount <> 0 THEN delay END) AS delay,
        count(CASE WHEN should_have_value AND has_value AND NOT is_other_currency THEN 1 END) AS with_value,
        count(CASE WHEN should_have_value AND NOT has_value THEN 1 END) AS without_value,
        count(CASE WHEN should_have_value AND has_value AND is_other_currency THEN 1 END) AS in_other_currency,
        min(CASE WHEN should_have_value AND has_value THEN currency END) AS first_currency,
        max(CASE WHEN should_have_value AND has_value THEN currency END) AS last_currency
    FROM weighed
    GROUP BY ALL
)
SELECT
    enrolment, phase, grp, slot, epoch, profile, person, weight, metric, is_ratio, is_binary, delay,
    -- Refunds of 0.1 and 0.2 cancel a purchase of 0.3.
    CASE WHEN abs(total) < 1e-12 * largest THEN 0 ELSE capped(total, cap) END AS total,
    per, capped(before, cap) AS before, per_before,
    with_value, without_value, in_other_currency, first_currency, last_currency
FROM credited
JOIN enrolments USING (enrolment);
