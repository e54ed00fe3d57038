-- A unit is enrolled by its first answer in a phase, or in a period where there is a reshuffle.
-- Nodes log their answers in any order, so the first in time may come later.

CREATE OR REPLACE TEMP TABLE earliest AS
SELECT * EXCLUDE (place)
FROM (
    SELECT
        *,
        row_number() OVER (
            PARTITION BY phase, period, unit ORDER BY precedence(enrolled_at, user_id), batch, position
        ) AS place
    FROM new_enrolments
)
WHERE place = 1;
