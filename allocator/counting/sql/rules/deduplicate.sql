-- An event_id counts once for each unit and event name, which together make its token. A true copy is dropped
-- here. One that differs, as when its timestamp was corrected, may count where the first did not, and is left
-- for matches.sql.

CREATE OR REPLACE TEMP TABLE by_unit AS
SELECT
    * EXCLUDE (first_id, second_id, event_digest),
    xor(id_token(unit, event_digest), event) AS token,
    hash(happened_at, experiment, preferred) AS details
FROM (
    SELECT *, first_id AS unit, NULL::BIGINT AS preferred FROM arrivals
    UNION ALL
    SELECT *, second_id, first_id FROM arrivals WHERE second_id IS NOT NULL
);

-- Spark would send all the others to one executor.
CREATE OR REPLACE TEMP VIEW with_token AS FROM by_unit WHERE token IS NOT NULL;

CREATE OR REPLACE TEMP TABLE sightings AS
WITH known AS MATERIALIZED (FROM tokens SEMI JOIN with_token USING (token))
SELECT token, details, preferred, before_all() AS arrival FROM known
UNION ALL
SELECT token, details, preferred, arrival FROM with_token
WHERE token IN (SELECT token FROM known UNION ALL SELECT token FROM with_token GROUP BY token HAVING count(*) > 1);

CREATE OR REPLACE TEMP TABLE repeats AS
WITH
firsts AS (
    SELECT
        token, min(arrival) AS first_arrival, arg_min_null(preferred, arrival) AS first_preferred,
        bool_or(details IS NULL) AS was_carried
    FROM sightings
    GROUP BY token
),
alike AS (SELECT token, details, min(arrival) AS first_alike FROM sightings GROUP BY ALL)
SELECT arrival, ordinal, unit, token, preferred, first_preferred, was_carried OR first_alike < arrival AS is_copy
FROM with_token
JOIN firsts USING (token)
JOIN alike USING (token, details)
WHERE first_arrival < arrival;

INSERT INTO tokens
SELECT by_unit.token, details, CASE WHEN is_copy IS NULL THEN by_unit.preferred ELSE first_preferred END
FROM by_unit
LEFT JOIN repeats USING (arrival, unit)
WHERE by_unit.token IS NOT NULL AND is_copy IS NOT true;

INSERT INTO repeated_tokens SELECT DISTINCT token FROM repeats WHERE NOT is_copy;

-- An event that came under an anonymous id alone, and then with a user id too, stays with the anonymous id.
CREATE OR REPLACE TEMP TABLE anonymous_first AS
SELECT arrival, unit AS anonymous
FROM repeats
ANTI JOIN (SELECT arrival FROM repeats WHERE preferred IS NULL) AS under_first_id USING (arrival)
WHERE preferred IS NOT NULL AND first_preferred IS NULL;

INSERT INTO distinct_events BY NAME
SELECT
    event, by_unit.unit, experiment, happened_at, value, currency, properties, received_at, by_unit.token, batch,
    by_unit.ordinal,
    CASE
        WHEN anonymous IS NOT NULL THEN nullif(anonymous, by_unit.unit)
        ELSE coalesce(by_unit.preferred, first_preferred)
    END AS preferred
FROM by_unit
LEFT JOIN repeats USING (arrival, unit)
LEFT JOIN anonymous_first USING (arrival)
WHERE is_copy IS NOT true;
