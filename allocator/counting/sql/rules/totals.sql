-- A row for each enrolment and metric with an event inside its window. The export is made of these.

CREATE OR REPLACE TEMP TABLE totals AS
WITH credited AS (
    SELECT
        enrolment, metric, is_value,
        sum(value) AS amount,
        max(abs(value)) AS largest,
        min(delay) AS delay
    FROM matches
    WHERE is_in_window
        -- A refund is no conversion, and an event without a value adds none.
        AND CASE WHEN is_value THEN value <> 0 ELSE value >= 0 END
    GROUP BY ALL
)
SELECT
    enrolment, phase, grp, slot, epoch, metric, is_value, delay,
    CASE
        WHEN NOT is_value THEN 1
        WHEN abs(amount) < 1e-12 * largest THEN 0  -- refunds of 0.1 and 0.2 cancel a purchase of 0.3
        ELSE amount
    END AS total
FROM credited
JOIN enrolments USING (enrolment);
