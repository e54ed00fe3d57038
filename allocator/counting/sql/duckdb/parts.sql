-- The phases that the pass has changed, and the parts of their sums.

CREATE OR REPLACE TEMP TABLE net AS
SELECT
    phase, dimension, segment, axis, metric, grp, slot, key, cohort, size,
    sum(units) AS units, sum(total) AS total, sum(squares) AS squares
FROM changes
GROUP BY ALL
HAVING sum(units) <> 0 OR sum(total) <> 0 OR sum(squares) <> 0;

CREATE OR REPLACE TEMP TABLE changed AS SELECT phase FROM net UNION FROM afresh;

CREATE OR REPLACE TEMP TABLE merging AS
SELECT phase, cohort, aged(axis, cohort, closed_at, parted_at) AS merged_into
FROM (SELECT DISTINCT phase, axis, cohort FROM sums WHERE axis IN (0, 4) AND phase IN (FROM changed))
JOIN (SELECT DISTINCT phase, closed_at, parted_at FROM counted_metrics) USING (phase)
WHERE merged_into <> cohort;

-- A dimension may have a million values, so rows that neither change nor merge are left where they are.
CREATE OR REPLACE TEMP TABLE changed_rows AS
SELECT sums.rowid AS place
FROM sums SEMI JOIN net USING (phase, dimension, segment, axis, metric, grp, slot, key, cohort, size)
UNION
SELECT sums.rowid
FROM sums SEMI JOIN (SELECT phase, unnest([cohort, merged_into]) AS cohort FROM merging) USING (phase, cohort);

CREATE OR REPLACE TEMP VIEW parts AS FROM sums WHERE rowid IN (FROM changed_rows) UNION ALL SELECT *, 0 FROM net;
