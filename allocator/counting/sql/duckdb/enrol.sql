-- Keeps the `earliest` of the new answers, unless an answer that is known already takes precedence.

CREATE OR REPLACE TEMP TABLE returning_units AS
SELECT
    known.rowid AS known_row,
    earliest.rowid AS new_row,
    earliest.batch,
    precedence(earliest.enrolled_at, earliest.user_id) < precedence(known.enrolled_at, known.user_id) AS replaces
FROM first_answers AS known
JOIN earliest USING (unit, phase, period)
WHERE known.replaced_in IS NULL;

UPDATE first_answers SET replaced_in = returning_units.batch
FROM returning_units
WHERE replaces AND first_answers.rowid = known_row;

INSERT INTO first_answers BY NAME
SELECT * EXCLUDE (position) FROM earliest
WHERE rowid NOT IN (SELECT new_row FROM returning_units WHERE NOT replaces)
ORDER BY batch, position;

CREATE OR REPLACE TABLE sizes AS
SELECT phase, sum(units)::BIGINT AS units
FROM (
    FROM sizes
    UNION ALL
    SELECT phase, count(*) FROM earliest WHERE rowid NOT IN (SELECT new_row FROM returning_units) GROUP BY phase
)
GROUP BY phase;
