-- Each engine adds its own `id_token` and `low_bits`.

-- Names are joined by their hashes, which is why a new version of DuckDB gets a new database.
CREATE MACRO phase_key(generation, id) AS hash(generation::VARCHAR, id::INTEGER);
CREATE MACRO name_key(name) AS CASE WHEN name IS NOT NULL THEN hash(name::VARCHAR) END;
-- An event name that only one metric of one phase listens to.
CREATE MACRO own_event(phase, metric) AS hash(phase, metric::INTEGER);

-- Null where there is no reshuffle.
CREATE MACRO end_of(period, opened_at, period_length) AS opened_at + (period + 1) * period_length;

-- Of a unit's answers, the lowest enrols it: the earliest, and of two at one time, one that has the user's id.
CREATE MACRO precedence(enrolled_at, user_id) AS 2 * enrolled_at + (user_id IS NULL)::INTEGER;

-- An event's place in the log.
CREATE MACRO ordinal_of(batch, place) AS (batch << 20) | place;
CREATE MACRO before_all() AS -9223372036854775807;

-- How long before its enrolment an event may be dated, for clocks differ.
CREATE MACRO skew() AS 5000;

-- A cohort is an aligned span of 2^k milliseconds, known by its last. It is at least 256 ms long, and
-- otherwise about a sixteenth of its age, so that cohorts only ever merge as they grow older.
CREATE MACRO cohort_bits(moment, today) AS floor(log2(greatest(today - moment, 4096) / 16))::BIGINT;
CREATE MACRO widened(moment, today, bits) AS
    CASE WHEN (today >> (bits + 1)) - (moment >> (bits + 1)) >= 16 THEN bits + 1 ELSE bits END;
CREATE MACRO cohort(moment, today) AS
    moment | ((1::BIGINT << widened(moment, today, cohort_bits(moment, today))) - 1);
