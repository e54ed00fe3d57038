-- Every unit of the phases that are counted afresh, and every event that could count for them.

CREATE OR REPLACE TEMP TABLE metrics AS FROM counted_metrics WHERE phase IN (FROM afresh);

CREATE OR REPLACE TEMP VIEW wanted_answers AS
SELECT
    rowid AS arrival,
    COLUMNS(lambda name: getvariable('with_ids') OR name NOT IN ('experiment', 'user_id', 'reason', 'propensity'))
FROM first_answers;

CREATE OR REPLACE TEMP VIEW wanted_events AS
FROM distinct_events
WHERE happened_at BETWEEN (SELECT min(opened_at) - skew() FROM metrics) AND (SELECT max(closed_at) FROM metrics);
