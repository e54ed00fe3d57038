-- What is published of the sums. A dimension keeps its 50 commonest values, but for any that has under 20 units
-- and under 1% of them. The rest are added up as `other`.

WITH
sized AS (
    SELECT phase, dimension, segment, sum(units) AS users
    FROM unfolded
    WHERE axis = 0 AND metric = 255 AND dimension NOT IN ('', 'day')
    GROUP BY phase, dimension, segment
),
common AS (
    SELECT
        phase, dimension, segment,
        row_number() OVER (PARTITION BY phase, dimension ORDER BY users DESC, segment) AS place
    FROM sized
    JOIN (SELECT phase, dimension, sum(users) AS everyone FROM sized GROUP BY ALL) AS wholes USING (phase, dimension)
    WHERE users >= 20 OR 100 * users >= everyone
)
SELECT phase, dimension, segment, axis, metric, grp, slot, key, cohort, size, units, total, squares
FROM unfolded
WHERE dimension IN ('', 'day')
UNION ALL
SELECT
    phase, dimension, CASE WHEN place <= 50 THEN segment ELSE 'other' END, axis, metric, grp, slot, key,
    cohort, size, sum(units), sum(total), sum(squares)
FROM unfolded
LEFT JOIN common USING (phase, dimension, segment)
WHERE dimension NOT IN ('', 'day')
GROUP BY ALL
ORDER BY phase, dimension, segment;
