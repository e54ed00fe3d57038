-- Where a user is enrolled many times, errors are by user. These are each user's sums, which add up over units.
-- Under its variant an enrolment is weighted by the inverse of its propensity, so that a change of weights
-- does not pass for a difference between users. Under slot 255, which stands for all, it counts once.

CREATE OR REPLACE TEMP VIEW user_parts AS
WITH
draws AS (
    SELECT phase, profile, person, grp, slot, weight, 255 AS metric, 0 AS total, 1 AS per FROM enrolments
    UNION ALL
    SELECT phase, profile, person, grp, slot, weight, metric, total, CASE WHEN is_ratio THEN per ELSE 1 END
    FROM draw_totals
),
weighted AS (
    SELECT
        phase, profile, person, CASE WHEN grp = 1 THEN 0 ELSE grp END AS grp,
        CASE WHEN is_whole THEN 255 ELSE slot END AS slot, metric,
        CASE WHEN is_whole THEN total ELSE weight * total END AS total,
        CASE WHEN is_whole THEN per ELSE weight * per END AS per
    FROM draws
    CROSS JOIN (SELECT true AS is_whole UNION ALL SELECT false) AS both_ways
    WHERE weight IS NOT NULL
)
SELECT
    phase, person, dimension, segment, grp, slot, metric,
    count(*) AS draws, sum(total) AS total, sum(per) AS per,
    sum(total * total) AS total_squares, sum(total * per) AS total_x_per, sum(per * per) AS per_squares
FROM weighted
JOIN memberships USING (phase, profile)
GROUP BY ALL;
