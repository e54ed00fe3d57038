-- A unit is enrolled by its first answer in a phase, or in a period where there is a reshuffle.
-- Nodes log their answers in any order, so the first in time may come later.

CREATE OR REPLACE TEMP TABLE earliest AS
SELECT * FROM new_enrolments
WHERE rowid IN (SELECT arg_min(rowid, enrolled_at) FROM new_enrolments GROUP BY phase, period, unit)
ORDER BY rowid;

CREATE OR REPLACE TEMP TABLE returning_units AS
SELECT
    known.rowid AS known_row,
    earliest.rowid AS new_row,
    earliest.batch,
    earliest.enrolled_at < known.enrolled_at
        OR (earliest.enrolled_at = known.enrolled_at AND known.user_id IS NULL AND earliest.user_id IS NOT NULL)
        AS replaces
FROM first_answers AS known
JOIN earliest USING (unit, phase, period)
WHERE known.replaced_in IS NULL;

UPDATE first_answers SET replaced_in = returning_units.batch
FROM returning_units
WHERE replaces AND first_answers.rowid = known_row;

INSERT INTO first_answers BY NAME
SELECT * FROM earliest
WHERE rowid NOT IN (SELECT new_row FROM returning_units WHERE NOT replaces);

CREATE OR REPLACE TABLE sizes AS
SELECT phase, sum(units)::BIGINT AS units
FROM (
    FROM sizes
    UNION ALL
    SELECT phase, count(*) FROM earliest WHERE rowid NOT IN (SELECT new_row FROM returning_units) GROUP BY phase
)
GROUP BY phase;
