-- The phases that the pass has changed, and the parts of their sums.

CREATE OR REPLACE TEMP TABLE net AS
SELECT phase, axis, metric, grp, slot, key, sum(units) AS units, sum(total) AS total, sum(squares) AS squares
FROM changes
GROUP BY ALL
HAVING sum(units) <> 0 OR sum(total) <> 0 OR sum(squares) <> 0;

CREATE OR REPLACE TEMP TABLE changed AS SELECT phase FROM net UNION FROM afresh;

CREATE OR REPLACE TEMP VIEW parts AS FROM sums WHERE phase IN (FROM changed) UNION ALL SELECT *, 0 FROM net;
