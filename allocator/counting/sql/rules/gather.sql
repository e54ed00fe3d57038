-- The facts that can count for the chosen `metrics`. DuckDB keeps them in order of unit, so as to count a range
-- of units at a time, in memory that does not grow with their number. Spark ignores the order.

CREATE OR REPLACE TEMP TABLE phases AS
SELECT DISTINCT
    phase, opened_at, closed_at, period_length, buckets_per_doubling, users_repeat, is_bandit, parted_at, dimensions
FROM metrics;

CREATE OR REPLACE TEMP TABLE kinds AS
SELECT DISTINCT phase, metric, is_ratio, is_binary, is_judged, is_sized, cap FROM metrics;

-- Units with one `profile` are in the same segments.
CREATE OR REPLACE TEMP TABLE chosen_answers AS
SELECT
    wanted_answers.*, end_of(period, opened_at, period_length) AS period_end,
    hash(day_of(enrolled_at), attributes) AS profile,
    parted_cohort(enrolled_at, least(getvariable('now'), closed_at), parted_at) AS cohort,
    CASE WHEN users_repeat THEN coalesce(name_key(user_id), hash(unit)) END AS person,
    CASE WHEN users_repeat THEN 1 / coalesce(nullif(propensity, 0), 1) END AS weight
FROM wanted_answers
JOIN phases USING (phase)
ORDER BY unit;

CREATE OR REPLACE TEMP TABLE chosen_events AS
SELECT
    wanted_events.* EXCLUDE (token, properties), filters,
    CASE WHEN token IN (FROM repeated_tokens) THEN token END AS repeated_token
FROM wanted_events
LEFT JOIN (SELECT ordinal AS filtered, list(filter) AS filters FROM filters_met GROUP BY ordinal) AS met
    ON filtered = ordinal
WHERE event IN (SELECT event FROM metrics) AND unit IN (SELECT DISTINCT unit FROM chosen_answers)
ORDER BY unit;

-- For events under an anonymous id, the enrolments of the user id that they also have.
CREATE OR REPLACE TEMP TABLE chosen_rivals AS
SELECT
    links.unit, preferred, phase, batch, replaced_in, enrolled_at - skew() AS counts_from,
    coalesce(end_of(period, opened_at, period_length) - 1, closed_at) AS counts_until
FROM (SELECT DISTINCT unit, preferred FROM chosen_events WHERE preferred IS NOT NULL) AS links
JOIN first_answers ON first_answers.unit = preferred
JOIN phases USING (phase)
ORDER BY links.unit;
