-- From users' sums to those that their design effects take. Each row of `signed_users` is put in or taken out.

CREATE OR REPLACE TEMP TABLE by_user AS
WITH
enrolled AS (
    SELECT
        sign, phase, person, dimension, segment, grp, slot, kinds.metric, is_ratio,
        per AS draws, per_squares AS draw_squares
    FROM signed_users
    JOIN (SELECT DISTINCT phase, metric, is_ratio FROM counted_metrics) AS kinds USING (phase)
    WHERE signed_users.metric = 255
)
SELECT
    sign, phase, person, dimension, segment, grp, slot, metric,
    coalesce(total, 0) AS total, coalesce(total_squares, 0) AS total_squares,
    coalesce(total_x_per, 0) AS total_x_per,
    CASE WHEN is_ratio THEN coalesce(per, 0) ELSE enrolled.draws END AS per,
    CASE WHEN is_ratio THEN coalesce(per_squares, 0) ELSE draw_squares END AS per_squares
FROM enrolled
LEFT JOIN signed_users USING (sign, phase, person, dimension, segment, grp, slot, metric);

CREATE OR REPLACE TEMP VIEW user_cells AS
WITH
controls AS (
    SELECT sign, phase, person, dimension, segment, metric, total AS control_total, per AS control_per
    FROM by_user
    WHERE grp = 0 AND slot = 0
),
added AS (
    SELECT
        phase, dimension, segment, metric, grp, slot,
        sum(sign) AS users, sum(sign * total) AS totals, sum(sign * per) AS pers,
        sum(sign * per_squares) AS draws_per, sum(sign * total_x_per) AS draws_both,
        sum(sign * total_squares) AS draws_total,
        sum(sign * per * per) AS users_per, sum(sign * total * per) AS users_both,
        sum(sign * total * total) AS users_total,
        sum(sign * per * control_per) AS per_x_per, sum(sign * total * control_per) AS total_x_per,
        sum(sign * per * control_total) AS per_x_total, sum(sign * total * control_total) AS total_x_total
    FROM by_user
    LEFT JOIN controls USING (sign, phase, person, dimension, segment, metric)
    GROUP BY phase, dimension, segment, metric, grp, slot
)
SELECT
    phase, dimension, segment, term.axis, metric, grp, slot, 0 AS key, 0 AS cohort, 0 AS size,
    term.units, term.total, term.squares
FROM (
    SELECT
        phase, dimension, segment, metric, grp, slot,
        unnest([
            sums_on(17, users, totals, pers),
            sums_on(18, draws_per, draws_both, draws_total),
            sums_on(19, users_per, users_both, users_total),
            sums_on(20, per_x_per, total_x_per, total_x_total),
            sums_on(21, 0, per_x_total, 0)
        ]) AS term
    FROM added
);
