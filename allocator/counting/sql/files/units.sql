-- The units of an analyst's file, as one phase.

CREATE MACRO weight_of(propensity) AS 1 / coalesce(nullif(propensity, 0), 1);

CREATE VIEW enrolments AS SELECT *, 0 AS phase, 0 AS cohort, weight_of(propensity) AS weight FROM units;
CREATE VIEW totals AS
SELECT
    *, 0 AS phase, 0 AS cohort, weight_of(propensity) AS weight,
    CASE WHEN is_sized THEN size_of(total, per) ELSE 0 END AS size
FROM unit_totals;
CREATE VIEW metrics AS SELECT *, 0 AS phase FROM kinds;
CREATE VIEW draw_totals AS FROM totals;
