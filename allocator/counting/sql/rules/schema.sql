-- What the rules fill in. All of it can be made again from the log. DuckDB keeps it from pass to pass.
-- Times are Unix milliseconds. A unit is the digest of a user's id, or of a per-request draw's.

-- Each unit's first answer in each period of each phase. One that an earlier answer has replaced stays,
-- so that what it added to the sums can be taken out again.
CREATE TABLE first_answers (
    phase UBIGINT, experiment UBIGINT, period BIGINT, unit BIGINT, enrolled_at BIGINT,
    grp UTINYINT, slot UTINYINT, epoch INTEGER, user_id VARCHAR, reason VARCHAR, propensity DOUBLE,
    attributes VARCHAR, batch BIGINT, replaced_in BIGINT
);
CREATE TABLE sizes (phase UBIGINT, units BIGINT);

-- Each event, with a row for each unit that it may count for. The row for its anonymous id names its user id
-- as `preferred`. `experiment` is null unless it may count in only one.
CREATE TABLE distinct_events (
    event UBIGINT, unit BIGINT, preferred BIGINT, experiment UBIGINT, happened_at BIGINT, value DOUBLE,
    currency INTEGER, properties VARCHAR, received_at BIGINT, token UBIGINT, batch BIGINT, ordinal BIGINT
);
-- See deduplicate.sql. A token that was carried from format 1 has no details.
CREATE TABLE tokens (token UBIGINT, details UBIGINT, preferred BIGINT);
CREATE TABLE repeated_tokens (token UBIGINT);

-- Events that have found no enrolment, and could until every node has logged its answers up to `deadline`.
CREATE TABLE unmatched (ordinal BIGINT, deadline BIGINT, is_repeat BOOLEAN);

-- The definitions that the sums follow: a row for each metric of each phase, and one more for a denominator.
-- counting/metrics.py describes the columns.
CREATE TABLE counted_metrics (
    phase UBIGINT, experiment UBIGINT, generation VARCHAR, phase_id INTEGER,
    opened_at BIGINT, closed_at BIGINT, period_length BIGINT, buckets_per_doubling INTEGER,
    past_from BIGINT, users_repeat BOOLEAN, is_bandit BOOLEAN, parted_at BIGINT, dimensions VARCHAR[],
    is_judged BOOLEAN, is_sized BOOLEAN,
    metric UTINYINT, event UBIGINT, is_ratio BOOLEAN, is_binary BOOLEAN, is_denominator BOOLEAN,
    adds_values BOOLEAN, needs_value BOOLEAN, cap DOUBLE, own_currency INTEGER,
    window_start BIGINT, window_length BIGINT, covers_from BIGINT, filter BIGINT, clauses INTEGER,
    conditions STRUCT(clause INTEGER, property VARCHAR, test VARCHAR, operand VARCHAR, bound DOUBLE)[]
);

-- See sums.sql. `peak` is the most that `squares` has been since the phase was counted afresh.
CREATE TABLE sums (
    phase UBIGINT, dimension VARCHAR, segment VARCHAR, axis UTINYINT, metric UTINYINT, grp UTINYINT, slot UTINYINT,
    key BIGINT, cohort BIGINT, size SMALLINT, units DOUBLE, total DOUBLE, squares DOUBLE, peak DOUBLE
);

-- See user_totals.sql.
CREATE TABLE user_sums (
    phase UBIGINT, person UBIGINT, dimension VARCHAR, segment VARCHAR, grp UTINYINT, slot UTINYINT, metric UTINYINT,
    draws DOUBLE, total DOUBLE, per DOUBLE, total_squares DOUBLE, total_x_per DOUBLE, per_squares DOUBLE
);

-- From format 1. See carried_enrolments.sql, carried_totals.sql and remainder.sql.
CREATE TABLE old_ids (assignment UBIGINT, experiment UBIGINT, batch BIGINT);
CREATE TABLE old_answers (
    experiment UBIGINT, unit BIGINT, answered_at BIGINT, user_id VARCHAR, reason VARCHAR, propensity DOUBLE
);
CREATE TABLE carried_sums AS SELECT * EXCLUDE (peak), 0::BIGINT AS kept_from, 0::BIGINT AS batch FROM sums;
CREATE TABLE remainder AS SELECT * EXCLUDE (peak), 0::BIGINT AS kept_from FROM sums;
