-- A file that has its users and conversions counted already.

CREATE TEMP TABLE unfolded AS
WITH
added AS (
    SELECT
        phase, dimension, segment, grp, slot, epoch AS key, 0 AS cohort, 0 AS size,
        sum(users) AS users, sum(converted) AS converted
    FROM counted
    JOIN memberships USING (profile)
    WHERE users > 0
    GROUP BY ALL
)
SELECT *, 0 AS axis, 255 AS metric, users AS units, 0 AS total, 0 AS squares FROM added
UNION ALL
SELECT *, 1, 0, converted, converted, converted FROM added;
