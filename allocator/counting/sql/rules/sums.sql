-- All that a report needs, in one long table. Every column adds up over units, so a range of them can be
-- put in, or with a sign of -1 taken out. Groups 0 and 1 are compared; the holdout and random bucket are not.

INSERT INTO changes
WITH
compared AS NOT MATERIALIZED (FROM totals WHERE grp < 2),
arrivals AS (
    SELECT phase, slot, enrolled_at | 255 AS moment, count(*) AS units FROM enrolments WHERE grp < 2 GROUP BY ALL
),
-- Totals by size and sign. The 0.37 keeps round amounts off the edges.
amounts AS (
    SELECT
        phase, metric, slot, is_ratio,
        2 * floor(log2(abs(total)) * buckets_per_doubling + 0.37)::BIGINT + (total < 0)::BIGINT AS bucket,
        count(*) AS units, sum(total) AS totals, sum(total * total) AS squares,
        sum(per) AS pers, sum(total * per) AS total_x_per
    FROM compared
    JOIN kinds USING (phase, metric)
    JOIN phases USING (phase)
    WHERE NOT is_binary AND total <> 0
    GROUP BY ALL
),
-- Of the events whose values are added up, those that have none, or that name a currency.
remarkable AS (
    SELECT matches.phase, metric, slot, value IS NULL AS lacks_value, is_other_currency, currency, count(*) AS events
    FROM matches
    JOIN enrolments USING (enrolment)
    WHERE counts AND adds_values AND NOT is_before AND grp < 2 AND (value IS NULL OR currency IS NOT NULL)
    GROUP BY ALL
),
of_everyone AS (
    -- Axis 2: how long the first event took. Bucket 0 is under a second, and each after it twice as wide.
    SELECT
        phase, 2 AS axis, metric, slot,
        CASE WHEN delay < 1000 THEN 0 ELSE least(floor(log2(delay / 1000)) + 1, 31) END::BIGINT AS key,
        count(*) AS units, 0 AS total, 0 AS squares
    FROM compared
    WHERE delay IS NOT NULL
    GROUP BY ALL
    UNION ALL
    -- Axes 3 and 10: the amounts, for the revenue model and for a capped effect.
    SELECT phase, 3, metric, slot, bucket, units, totals, squares FROM amounts
    UNION ALL
    SELECT phase, 10, metric, slot, bucket, units, pers, total_x_per FROM amounts WHERE is_ratio
    UNION ALL
    -- Axis 4: when users enrolled.
    SELECT phase, 4, 255, slot, cohort(moment, least(getvariable('now'), closed_at)) AS bucket, sum(units), 0, 0
    FROM arrivals
    JOIN phases USING (phase)
    GROUP BY phase, slot, bucket
    UNION ALL
    -- Axis 8: events that add no value, for they have none, or are in another currency.
    SELECT phase, 8, metric, slot, CASE WHEN lacks_value THEN 0 ELSE 1 END, events, 0, 0
    FROM remarkable
    WHERE lacks_value OR is_other_currency
    UNION ALL
    -- Axis 9: events by currency.
    SELECT phase, 9, metric, 0, currency, events, 0, 0 FROM remarkable WHERE NOT lacks_value
)
SELECT phase, dimension, segment, axis, metric, grp, slot, key, signed(units), signed(total), signed(squares)
FROM cells
UNION ALL
SELECT phase, '', '', axis, metric, 0, slot, key, signed(units), signed(total), signed(squares)
FROM of_everyone;
