-- Adds up the parts of the sums, and merges cohorts that have grown old.

CREATE OR REPLACE TEMP TABLE merged AS
SELECT
    phase, axis, metric, grp, slot,
    CASE WHEN axis = 4 THEN cohort(key, least(getvariable('now'), closed_at)) ELSE key END AS key,
    sum(units) AS units, sum(total) AS total, sum(squares) AS squares, greatest(max(peak), sum(squares)) AS peak
FROM parts
JOIN (SELECT DISTINCT phase, closed_at FROM counted_metrics) USING (phase)
GROUP BY ALL
HAVING sum(units) <> 0;
