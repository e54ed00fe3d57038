-- The sums that effects are computed from, by segment, epoch and variant. `allocator analyze` enters here.
-- stats/counts.py names the axes.

CREATE OR REPLACE TEMP TABLE moments AS
SELECT
    phase, profile, metric, grp, slot, epoch, cohort, size,
    count_if(total <> 0) AS with_total, sum(total) AS totals, sum(total * total) AS total_squares,
    count_if(per <> 0) AS with_per, sum(per) AS pers, sum(per * per) AS per_squares,
    count_if(before <> 0) AS with_before, sum(before) AS befores, sum(before * before) AS before_squares,
    count_if(per_before <> 0) AS with_per_before, sum(per_before) AS per_befores,
    sum(per_before * per_before) AS per_before_squares,
    sum(total * per) AS total_x_per, sum(total * before) AS total_x_before,
    sum(total * per_before) AS total_x_per_before, sum(per * before) AS per_x_before,
    sum(per * per_before) AS per_x_per_before, sum(before * per_before) AS before_x_per_before
FROM totals
GROUP BY phase, profile, metric, grp, slot, epoch, cohort, size;

CREATE OR REPLACE TEMP VIEW terms AS
-- Axis 0: the enrolled users. Metric 255 stands for all.
SELECT
    phase, profile, 255 AS metric, grp, slot, epoch, cohort, 0 AS size,
    0 AS axis, count(*) AS units, 0 AS total, 0 AS squares
FROM enrolments
GROUP BY phase, profile, grp, slot, epoch, cohort
UNION ALL
-- Axis 0 again, for a metric that covers only the users enrolled since its events were kept.
SELECT phase, profile, metric, grp, slot, epoch, cohort, 0, 0, count(*), 0, 0
FROM enrolments
JOIN (SELECT DISTINCT phase, metric, covers_from FROM metrics WHERE covers_from > 0) AS late USING (phase)
WHERE enrolled_at >= covers_from
GROUP BY phase, profile, metric, grp, slot, epoch, cohort
UNION ALL
SELECT
    phase, profile, metric, grp, slot, epoch, cohort,
    CASE WHEN term.axis IN (1, 5, 11) THEN size ELSE 0 END,  -- a capped total takes no covariate
    term.axis, term.units, term.total, term.squares
FROM (
    SELECT
        phase, profile, metric, grp, slot, epoch, cohort, size,
        unnest([
            sums_on(1, with_total, totals, total_squares),
            sums_on(5, with_per, pers, per_squares),
            sums_on(6, with_before, befores, before_squares),
            sums_on(7, with_per_before, per_befores, per_before_squares),
            sums_on(11, 0, total_x_per, 0),
            sums_on(12, 0, total_x_before, 0),
            sums_on(13, 0, total_x_per_before, 0),
            sums_on(14, 0, per_x_before, 0),
            sums_on(15, 0, per_x_per_before, 0),
            sums_on(16, 0, before_x_per_before, 0)
        ]) AS term
    FROM moments
)
WHERE term.units <> 0 OR term.total <> 0;

CREATE OR REPLACE TEMP VIEW cells AS
SELECT
    phase, dimension, segment, axis, metric, grp, slot,
    CASE WHEN merges_epochs THEN run_of(epoch) ELSE epoch END AS key,
    CASE WHEN dimension = '' THEN terms.cohort ELSE 0 END AS cohort,
    CASE WHEN dimension = '' THEN terms.size ELSE 0 END AS size,
    sum(units) AS units, sum(total) AS total, sum(squares) AS squares
FROM terms
JOIN memberships USING (phase, profile)
GROUP BY ALL;
