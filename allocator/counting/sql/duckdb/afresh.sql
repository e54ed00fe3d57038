-- A phase is counted afresh when its definition changes, or when so much is new that it is no more work.

DELETE FROM counted_metrics WHERE phase IN (FROM redefined);
INSERT INTO counted_metrics FROM current_metrics WHERE phase IN (FROM redefined);

CREATE OR REPLACE TEMP TABLE afresh AS
FROM redefined UNION SELECT phase FROM current_metrics WHERE getvariable('everything');

DELETE FROM sums WHERE phase IN (FROM afresh);
DELETE FROM user_sums WHERE phase IN (FROM afresh);

CREATE OR REPLACE TEMP TABLE changes AS
SELECT * EXCLUDE (kept_from) FROM remainder WHERE phase IN (FROM afresh);
CREATE OR REPLACE TEMP TABLE user_changes AS FROM user_sums LIMIT 0;

SELECT count(*) FILTER (phase IN (FROM afresh)), count(*) FILTER (phase NOT IN (FROM afresh)) FROM counted_metrics;
