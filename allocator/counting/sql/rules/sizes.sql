-- How many units each phase has.

CREATE OR REPLACE TABLE sizes AS
SELECT phase, count(*) AS units FROM first_answers WHERE replaced_in IS NULL GROUP BY phase;
