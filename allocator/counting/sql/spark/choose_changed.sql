-- A phase is left alone unless its definition has changed, or it has new units, or a new event is old enough
-- to count in it. So a closed phase soon costs little.

CREATE OR REPLACE TEMP TABLE metrics AS
WITH
enrolling AS (SELECT DISTINCT phase FROM first_answers WHERE batch > getvariable('counted')),
news AS (SELECT min(happened_at) AS oldest FROM distinct_events WHERE batch > getvariable('counted'))
SELECT current_metrics.*
FROM current_metrics
CROSS JOIN news
WHERE getvariable('everything') OR oldest <= closed_at OR phase IN (FROM redefined UNION ALL FROM enrolling);

CREATE OR REPLACE VIEW counted_metrics AS FROM current_metrics;

CREATE OR REPLACE VIEW wanted_answers AS SELECT * EXCLUDE (experiment, reason) FROM first_answers;

CREATE OR REPLACE VIEW wanted_events AS FROM distinct_events;

CREATE OR REPLACE VIEW changes AS SELECT * EXCLUDE (peak) FROM sums LIMIT 0;
CREATE OR REPLACE VIEW user_changes AS FROM user_sums;

SELECT generation, phase_id, phase, users_repeat, max(metric) + 1 AS metrics FROM metrics GROUP BY ALL;
