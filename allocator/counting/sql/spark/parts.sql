-- A phase's sums are what its units give, and what format 1 had counted beyond them.

CREATE OR REPLACE VIEW parts AS
SELECT *, 0 AS peak FROM changes
UNION ALL
SELECT * EXCLUDE (kept_from), 0 AS peak FROM remainder;
