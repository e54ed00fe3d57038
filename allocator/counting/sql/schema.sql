-- The counter's database. All of it can be made again from the log.
-- Times are Unix milliseconds. A unit is the digest of a user's id, or of a per-request draw's.

CREATE TABLE progress AS SELECT uuid()::VARCHAR AS cache, 0::BIGINT AS loaded, 0::BIGINT AS counted;

-- Each unit's first answer in each period of each phase. One that an earlier answer has replaced stays,
-- so that what it added to the sums can be taken out again.
CREATE TABLE first_answers (
    phase UBIGINT, experiment UBIGINT, period BIGINT, unit BIGINT, enrolled_at BIGINT,
    grp UTINYINT, slot UTINYINT, epoch INTEGER, user_id VARCHAR, reason VARCHAR, propensity DOUBLE,
    batch BIGINT, replaced_in BIGINT
);
CREATE TABLE sizes (phase UBIGINT, units BIGINT);

-- Each event, with a row for each unit that it may count for. The row for its anonymous id names its user id
-- as `preferred`. `experiment` is null unless it may count in only one.
CREATE TABLE distinct_events (
    event UBIGINT, unit BIGINT, preferred BIGINT, experiment UBIGINT, happened_at BIGINT, value DOUBLE,
    received_at BIGINT, token UBIGINT, batch BIGINT, ordinal BIGINT
);
-- See load/deduplicate.sql. A token that was carried from format 1 has no details.
CREATE TABLE tokens (token UBIGINT, details UBIGINT, preferred BIGINT);
CREATE TABLE repeated_tokens (token UBIGINT);

-- Events that have found no enrolment, and could until every node has logged its answers up to `deadline`.
CREATE TABLE unmatched (ordinal BIGINT, deadline BIGINT, is_repeat BOOLEAN);

-- The definitions that the sums follow: a row for each metric of each phase.
CREATE TABLE counted_metrics (
    phase UBIGINT, experiment UBIGINT, generation VARCHAR, phase_id INTEGER,
    opened_at BIGINT, closed_at BIGINT, period_length BIGINT, buckets_per_doubling INTEGER,
    metric UTINYINT, event UBIGINT, is_value BOOLEAN, window_length BIGINT, covers_from BIGINT
);

-- See count/sums.sql. `peak` is the most that `squares` has been since the phase was counted afresh.
CREATE TABLE sums (
    phase UBIGINT, axis UTINYINT, metric UTINYINT, grp UTINYINT, slot UTINYINT, key BIGINT,
    units DOUBLE, total DOUBLE, squares DOUBLE, peak DOUBLE
);

-- From format 1. See load/carried_enrolments.sql, load/carried_totals.sql and count/remainder.sql.
CREATE TABLE old_ids (assignment UBIGINT, experiment UBIGINT, batch BIGINT);
CREATE TABLE old_answers (
    experiment UBIGINT, unit BIGINT, answered_at BIGINT, user_id VARCHAR, reason VARCHAR, propensity DOUBLE
);
CREATE TABLE carried_sums AS SELECT * EXCLUDE (peak), 0::BIGINT AS kept_from, 0::BIGINT AS batch FROM sums;
CREATE TABLE remainder AS SELECT * EXCLUDE (peak), 0::BIGINT AS kept_from FROM sums;

-- Names are joined by their hashes, which is why a new version of DuckDB gets a new database.
CREATE MACRO phase_key(generation, id) AS hash(generation::VARCHAR, id::INTEGER);
CREATE MACRO name_key(name) AS CASE WHEN name IS NOT NULL THEN hash(name::VARCHAR) END;
-- An event name that only one metric of one phase listens to.
CREATE MACRO own_event(phase, metric) AS hash(phase, metric::INTEGER);

-- Null where there is no reshuffle.
CREATE MACRO end_of(period, opened_at, period_length) AS opened_at + (period + 1) * period_length;

-- How long before its enrolment an event may be dated, for clocks differ.
CREATE MACRO skew() AS 5000;

-- A token names an event together with its unit. Tokens were stored in format 1, so the formula stays.
CREATE MACRO low_bits(number) AS (number & 18446744073709551615)::UBIGINT;
CREATE MACRO id_token(unit, event_digest) AS
    low_bits((unit::HUGEINT * 11400714819323198485 + event_digest) & ~15 | (unit & 15));

-- A cohort is an aligned span of 2^k milliseconds, known by its last. It is at least 256 ms long, and
-- otherwise about a sixteenth of its age, so that cohorts only ever merge as they grow older.
CREATE MACRO cohort_bits(moment, today) AS floor(log2(greatest(today - moment, 4096) / 16))::BIGINT;
CREATE MACRO widened(moment, today, bits) AS
    CASE WHEN (today >> (bits + 1)) - (moment >> (bits + 1)) >= 16 THEN bits + 1 ELSE bits END;
CREATE MACRO cohort(moment, today) AS
    moment | ((1::BIGINT << widened(moment, today, cohort_bits(moment, today))) - 1);
