-- All that a report needs, in one long table. Every column adds up over units, so a range of them can be
-- put in, or with a sign of -1 taken out. Groups 0 and 1 are compared; the holdout and random bucket are not.

INSERT INTO changes
WITH
compared AS NOT MATERIALIZED (FROM totals WHERE grp < 2),
arrivals AS (
    SELECT phase, slot, enrolled_at | 255 AS moment, count(*) AS units FROM enrolments WHERE grp < 2 GROUP BY ALL
),
everything AS (
    FROM cells
    UNION ALL
    -- Axis 0 again, for a metric that covers only the users enrolled since its events were kept.
    SELECT phase, 0, metric, grp, slot, epoch, count(*), 0, 0
    FROM enrolments
    JOIN (SELECT DISTINCT phase, metric, covers_from FROM metrics WHERE covers_from > 0) USING (phase)
    WHERE enrolled_at >= covers_from
    GROUP BY phase, metric, grp, slot, epoch
    UNION ALL
    -- Axis 2: how long the first event took. Bucket 0 is under a second, and each after it twice as wide.
    SELECT
        phase, 2, metric, 0, slot,
        CASE WHEN delay < 1000 THEN 0 ELSE least(floor(log2(delay / 1000)) + 1, 31) END::BIGINT AS bucket,
        count(*), 0, 0
    FROM compared
    GROUP BY phase, metric, slot, bucket
    UNION ALL
    -- Axis 3: totals by size and sign, for the revenue model. The 0.37 keeps round amounts off the edges.
    SELECT
        phase, 3, metric, 0, slot,
        2 * floor(log2(abs(total)) * buckets_per_doubling + 0.37)::BIGINT + (total < 0)::BIGINT AS bucket,
        count(*), sum(total), sum(total * total)
    FROM compared
    JOIN phases USING (phase)
    WHERE is_value AND total <> 0
    GROUP BY phase, metric, slot, bucket
    UNION ALL
    -- Axis 4: when users enrolled.
    SELECT phase, 4, 255, 0, slot, cohort(moment, least(getvariable('now'), closed_at)) AS bucket, sum(units), 0, 0
    FROM arrivals
    JOIN phases USING (phase)
    GROUP BY phase, slot, bucket
)
SELECT
    phase, axis, metric, grp, slot, key,
    getvariable('sign') * units, getvariable('sign') * total, getvariable('sign') * squares
FROM everything;
