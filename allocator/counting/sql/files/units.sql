-- The units of an analyst's file, as one phase.

CREATE VIEW enrolments AS SELECT *, 0 AS phase, 0 AS enrolled_at, 1 / propensity AS weight FROM units;
CREATE VIEW totals AS SELECT *, 0 AS phase, 1 / propensity AS weight FROM unit_totals;
CREATE VIEW metrics AS SELECT *, 0 AS phase, 0 AS covers_from FROM kinds;

CREATE VIEW memberships AS
SELECT 0 AS phase, profile, '' AS dimension, '' AS segment, false AS merges_epochs FROM segments
UNION ALL
SELECT 0, profile, dimension, segment, merges_epochs FROM segments WHERE dimension <> '';
