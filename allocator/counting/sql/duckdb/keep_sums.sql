-- The merged sums take the place of the old.

DELETE FROM sums WHERE rowid IN (FROM changed_rows);
INSERT INTO sums FROM merged;

-- The refund of a huge value leaves only rounding errors of its cell. Without its definition, the phase is
-- counted afresh.
DELETE FROM counted_metrics WHERE phase IN (
    SELECT phase FROM merged WHERE axis IN (1, 6) AND squares < 1e-6 * peak AND peak > 0
);
