-- An event_id counts once for each unit and event name, and the first in the log stands.

CREATE OR REPLACE TEMP VIEW by_unit AS
SELECT *, first_id AS unit, NULL::BIGINT AS preferred, false AS is_second FROM arrivals
UNION ALL
SELECT *, second_id, first_id, true FROM arrivals WHERE second_id IS NOT NULL;

CREATE OR REPLACE TEMP TABLE new_tokens AS
SELECT xor(id_token(unit, event_digest), event) AS token, experiment, is_second, arrival
FROM by_unit
WHERE event_digest IS NOT NULL;

CREATE OR REPLACE TEMP TABLE first_seen AS
SELECT token, experiment, is_second, min(arrival) AS arrival
FROM (
    SELECT token, experiment, is_second, -1 AS arrival FROM tokens SEMI JOIN new_tokens USING (token)
    UNION ALL
    FROM new_tokens
)
GROUP BY ALL;

CREATE OR REPLACE TEMP TABLE repeats AS
SELECT DISTINCT this.arrival
FROM new_tokens AS this
JOIN first_seen AS other USING (token)
WHERE other.arrival < this.arrival
    -- Two users who share an anonymous id, as on one computer, are still two.
    AND NOT (this.is_second AND other.is_second)
    -- And an event that is sent with an assignment id for each experiment counts in each.
    AND coalesce(this.experiment = other.experiment, true);

INSERT INTO tokens SELECT token, experiment, is_second FROM first_seen WHERE arrival >= 0;

INSERT INTO distinct_events
SELECT event, unit, preferred, experiment, happened_at, value, received_at, batch, ordinal
FROM by_unit ANTI JOIN repeats USING (arrival);
