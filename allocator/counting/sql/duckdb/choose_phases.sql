-- Every unit of the phases that are counted afresh, and every event that could count for them.

CREATE OR REPLACE TEMP TABLE metrics AS FROM counted_metrics WHERE phase IN (FROM afresh);

CREATE OR REPLACE TEMP VIEW wanted_answers AS
SELECT
    rowid AS arrival, * EXCLUDE (experiment, user_id, reason),
    CASE WHEN getvariable('with_ids') THEN reason END AS reason,
    CASE WHEN getvariable('with_ids') OR phase IN (SELECT phase FROM metrics WHERE users_repeat) THEN user_id END AS user_id
FROM first_answers;

CREATE OR REPLACE TEMP VIEW wanted_events AS
FROM distinct_events
WHERE happened_at >= (SELECT min(opened_at - window_length) - skew() FROM metrics)
    AND happened_at <= (SELECT max(closed_at) FROM metrics);
