-- Format 1 kept a total for each unit and metric, and not the events behind it. A total becomes one event,
-- under a name that only its metric listens to, and is then counted like any other.

CREATE OR REPLACE TEMP TABLE carried AS
SELECT
    *, phase_key(generation, phase_id) AS phase, own_event(phase_key(generation, phase_id), metric) AS own_event,
    -- Before every event that the log has kept.
    ordinal_of(batch, row_number() OVER (PARTITION BY batch ORDER BY position)) - (1::BIGINT << 62) AS ordinal
FROM incoming
WHERE part <> 'enrolment';

-- The events that a metric has counted, and those that were still waiting for it, must not count again.
INSERT INTO tokens
SELECT xor(low_bits(token), name_key(event)), NULL, NULL
FROM carried WHERE part = 'token'
UNION
SELECT xor(low_bits(token), own_event), NULL, NULL
FROM carried WHERE part = 'token'
UNION
SELECT xor(id_token(unit, token), name_key(event)), NULL, NULL
FROM carried WHERE part = 'event'
UNION
SELECT xor(id_token(other_unit, token), name_key(event)), NULL, unit
FROM carried WHERE part = 'event' AND other_unit <> 0;

CREATE OR REPLACE TEMP TABLE arrivals AS
SELECT ordinal AS arrival, NULL::BIGINT AS received_at, NULL::INTEGER AS currency, NULL::VARCHAR AS properties, *
FROM (
    SELECT
        ordinal, carried.batch, own_event AS event,
        -- At the start of its delay bucket, but within its period and its phase.
        least(enrolled_at + CASE WHEN key > 0 THEN 500::BIGINT << key ELSE 0 END, timestamp) AS happened_at,
        total AS value,
        period AS event_digest,  -- an upgrade that was cut short carries some totals twice
        NULL::UBIGINT AS experiment, unit AS first_id, NULL::BIGINT AS second_id
    FROM carried
    JOIN first_answers USING (unit, phase, period)
    WHERE part = 'total' AND replaced_in IS NULL
    UNION ALL
    SELECT ordinal, batch, own_event, timestamp, total, token, NULL, unit, nullif(other_unit, 0)
    FROM carried
    WHERE part = 'event'
);

-- Units that had expired are in the carried sums, and must take no event again. `period` has the time.
DELETE FROM first_answers
WHERE EXISTS (
    FROM (SELECT phase, max(period) AS expired_before FROM carried WHERE part = 'sums' GROUP BY phase) AS expired
    WHERE expired.phase = first_answers.phase AND first_answers.enrolled_at < expired_before
);

INSERT INTO carried_sums
SELECT phase, '', '', axis, metric, grp, slot, key, 0, 0, units, total, squares, timestamp, batch
FROM carried
WHERE part = 'sums';
