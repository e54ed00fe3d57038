-- Adds up the parts of the sums, and merges cohorts that have grown old.

CREATE OR REPLACE TEMP TABLE merged AS
SELECT
    phase, dimension, segment, axis, metric, grp, slot, key,
    aged(axis, parts.cohort, closed_at, parted_at) AS cohort, size,
    sum(units) AS units, sum(total) AS total, sum(squares) AS squares, greatest(max(peak), sum(squares)) AS peak
FROM parts
JOIN (SELECT DISTINCT phase, closed_at, parted_at FROM counted_metrics) AS clocks USING (phase)
GROUP BY ALL
-- From axis 11 on, `units` is no count of what the row adds up.
HAVING sum(units) <> 0 OR (axis >= 11 AND (sum(total) <> 0 OR sum(squares) <> 0));
