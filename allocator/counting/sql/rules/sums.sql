-- All that a report needs, in one long table. Every column adds up over units, so a range of them can be
-- put in, or with a sign of -1 taken out. Groups 0 and 1 are compared; the holdout and random bucket are not.

INSERT INTO changes
WITH
compared AS NOT MATERIALIZED (FROM totals WHERE grp < 2),
-- When each unit's first event arrived, and when it happened.
first_events AS (
    SELECT
        compared.phase, metric, received_at | 255 AS arrived, least(enrolled_at + delay, received_at) | 255 AS happened,
        count(*) AS units
    FROM compared
    JOIN enrolments USING (enrolment)
    WHERE received_at IS NOT NULL
    GROUP BY ALL
),
moments_of_events AS (
    SELECT phase, metric, 0 AS key, arrived AS moment, units FROM first_events
    UNION ALL
    SELECT phase, metric, 1, happened, units FROM first_events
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
-- Events whose values are added up, but that have none or name a currency; and refunds that count as events.
remarkable AS (
    SELECT
        matches.phase, profile, metric, slot, adds_values, currency, is_other_currency,
        value IS NULL AS lacks_value,
        value < 0 AND NOT is_binary AND (needs_value OR NOT (adds_values OR is_denominator)) AS is_refund,
        count(*) AS events
    FROM matches
    JOIN enrolments USING (enrolment)
    WHERE counts AND NOT is_before AND grp < 2 AND (value IS NULL OR value < 0 OR currency IS NOT NULL)
        AND (adds_values OR value < 0)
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
    -- Axis 9: events by currency.
    SELECT phase, 9, metric, 0, currency, events, 0, 0
    FROM remarkable
    WHERE adds_values AND currency IS NOT NULL AND NOT lacks_value
    UNION ALL
    -- Axis 22: the refunds.
    SELECT phase, 22, metric, 0, 0, events, 0, 0 FROM remarkable WHERE is_refund
)
SELECT phase, dimension, segment, axis, metric, grp, slot, key, cohort, size, signed(units), signed(total), signed(squares)
FROM cells
UNION ALL
SELECT phase, '', '', axis, metric, 0, slot, key, 0, 0, signed(units), signed(total), signed(squares)
FROM of_everyone
UNION ALL
-- Axis 8: events that add no value, and those of them that have none.
SELECT
    phase, dimension, segment, 8, metric, 0, slot, 0, 0, 0,
    signed(events), signed(CASE WHEN lacks_value THEN events ELSE 0 END), 0
FROM remarkable
JOIN memberships USING (phase, profile)
WHERE adds_values AND (lacks_value OR is_other_currency)
UNION ALL
-- Axis 4.
SELECT
    phase, '', '', 4, metric, 0, 0, key, cohort(least(moment, closed_at), least(getvariable('now'), closed_at)), 0,
    signed(units), 0, 0
FROM moments_of_events
JOIN phases USING (phase);
