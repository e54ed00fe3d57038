-- In the other phases, only the units that new facts touch. What these added to the sums before is taken
-- out and what they add now is put in, so whatever is the same both times may be left out.

CREATE OR REPLACE TEMP TABLE metrics AS FROM counted_metrics WHERE phase NOT IN (FROM afresh);

CREATE OR REPLACE TEMP TABLE newly_enrolled AS
WITH answered AS (SELECT DISTINCT unit FROM first_answers WHERE batch > getvariable('counted'))
FROM answered
UNION
-- An event moves from its anonymous id to its user id, once that is enrolled too.
SELECT unit FROM distinct_events WHERE preferred IS NOT NULL AND preferred IN (FROM answered);

CREATE OR REPLACE TEMP TABLE newly_active AS
WITH
news AS (SELECT DISTINCT unit, event FROM distinct_events WHERE batch > getvariable('counted')),
partners AS (
    SELECT DISTINCT one.event, other.event AS partner
    FROM metrics AS one
    JOIN metrics AS other USING (phase, metric)
    WHERE one.is_ratio
)
FROM news
UNION
-- A ratio's sums multiply its two totals, so a change in one needs the other.
SELECT unit, partner FROM news JOIN partners USING (event);

CREATE OR REPLACE TEMP TABLE touched AS FROM newly_enrolled UNION SELECT unit FROM newly_active;

CREATE OR REPLACE TEMP VIEW wanted_answers AS
SELECT first_answers.rowid AS arrival, * EXCLUDE (experiment, reason)
FROM first_answers SEMI JOIN touched USING (unit);

CREATE OR REPLACE TEMP VIEW wanted_events AS
FROM distinct_events SEMI JOIN touched USING (unit)
WHERE unit IN (FROM newly_enrolled)
    OR hash(unit, event) IN (SELECT hash(unit, event) FROM newly_active)
    OR ordinal < 0;  -- a carried total, which has a name of its own but adds to the same metric
