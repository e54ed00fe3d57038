-- The sums that effects are computed from, by epoch and variant. `allocator analyze` enters here.

CREATE OR REPLACE TEMP VIEW cells AS
-- Axis 0: the enrolled users. Metric 255 stands for all.
SELECT phase, 0 AS axis, 255 AS metric, grp, slot, epoch AS key, count(*) AS units, 0 AS total, 0 AS squares
FROM enrolments
GROUP BY phase, grp, slot, epoch
UNION ALL
-- Axis 1: their totals.
SELECT phase, 1, metric, grp, slot, epoch, count(*), sum(total), sum(total * total)
FROM totals
WHERE total <> 0
GROUP BY phase, metric, grp, slot, epoch;
