-- Adds the changes to the sums, and merges cohorts that have grown old.

CREATE OR REPLACE TEMP TABLE net AS
SELECT phase, axis, metric, grp, slot, key, sum(units) AS units, sum(total) AS total, sum(squares) AS squares
FROM changes
GROUP BY ALL
HAVING sum(units) <> 0 OR sum(total) <> 0 OR sum(squares) <> 0;

CREATE OR REPLACE TEMP TABLE changed AS SELECT phase FROM net UNION FROM afresh;

CREATE OR REPLACE TEMP TABLE merged AS
WITH both_parts AS (
    FROM sums WHERE phase IN (FROM changed)
    UNION ALL
    SELECT *, 0 FROM net
)
SELECT
    phase, axis, metric, grp, slot,
    CASE WHEN axis = 4 THEN cohort(key, least(getvariable('now'), closed_at)) ELSE key END AS key,
    sum(units) AS units, sum(total) AS total, sum(squares) AS squares, greatest(max(peak), sum(squares)) AS peak
FROM both_parts
JOIN (SELECT DISTINCT phase, closed_at FROM counted_metrics) USING (phase)
GROUP BY ALL
HAVING sum(units) <> 0;

DELETE FROM sums WHERE phase IN (FROM changed);
INSERT INTO sums FROM merged;

-- The refund of a huge value leaves only rounding errors of its cell. Without its definition, the phase is
-- counted afresh.
DELETE FROM counted_metrics WHERE phase IN (SELECT phase FROM merged WHERE squares < 1e-6 * peak AND peak > 0);
