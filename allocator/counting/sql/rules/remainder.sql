-- In format 1 the units of a reshuffle and of per-request draws expired, while their sums stayed. This runs
-- once, when exactly what was carried over has been counted, and keeps what those sums have beyond it.

CREATE OR REPLACE TEMP TABLE latest AS
FROM carried_sums
SEMI JOIN (SELECT phase, max(batch) AS batch FROM carried_sums GROUP BY phase) AS newest USING (phase, batch);

INSERT INTO remainder
WITH beyond AS (
    SELECT
        phase, dimension, segment, axis, metric, grp, slot, key,
        0::BIGINT AS cohort, 0::SMALLINT AS size,  -- older than any
        sum(units) AS units, sum(total) AS total, sum(squares) AS squares
    FROM (
        SELECT * EXCLUDE (kept_from, batch) FROM latest
        UNION ALL
        SELECT phase, dimension, segment, axis, metric, grp, slot, key, cohort, size, -units, -total, -squares
        FROM sums
        WHERE dimension = '' AND axis <= 2 AND phase IN (SELECT phase FROM latest)
    )
    GROUP BY phase, dimension, segment, axis, metric, grp, slot, key
    HAVING sum(units) <> 0
),
kept AS (SELECT phase, max(kept_from) AS kept_from FROM latest GROUP BY phase)
FROM beyond JOIN kept USING (phase);

DELETE FROM carried_sums;
