-- The phases that the pass has changed, and the parts of their sums.

CREATE OR REPLACE TEMP TABLE net AS
SELECT
    phase, dimension, segment, axis, metric, grp, slot, key,
    sum(units) AS units, sum(total) AS total, sum(squares) AS squares
FROM changes
GROUP BY ALL
HAVING sum(units) <> 0 OR sum(total) <> 0 OR sum(squares) <> 0;

CREATE OR REPLACE TEMP TABLE changed AS SELECT phase FROM net UNION FROM afresh;

-- A dimension may have a million values, so rows that have not changed are left where they are. But cohorts age.
CREATE OR REPLACE TEMP TABLE changed_rows AS
SELECT sums.rowid AS place FROM sums SEMI JOIN net USING (phase, dimension, segment, axis, metric, grp, slot, key)
UNION
SELECT rowid FROM sums WHERE axis = 4 AND phase IN (FROM changed);

CREATE OR REPLACE TEMP VIEW parts AS FROM sums WHERE rowid IN (FROM changed_rows) UNION ALL SELECT *, 0 FROM net;
