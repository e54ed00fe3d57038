-- A phase is counted afresh when its definition changes, or when so much is new that it is no more work.

CREATE OR REPLACE TEMP TABLE current_metrics AS
SELECT
    phase, experiment, generation, phase_id, opened_at, closed_at, period_length,
    -- While a phase is small, hardly two different totals share a bucket.
    CASE WHEN units > 5000 THEN 128 ELSE 1 << 24 END AS buckets_per_doubling,
    metric, event, is_value, window_length, covers_from
FROM defined_metrics
LEFT JOIN sizes USING (phase);

CREATE OR REPLACE TEMP TABLE redefined AS
SELECT DISTINCT phase
FROM ((FROM current_metrics EXCEPT FROM counted_metrics) UNION ALL (FROM counted_metrics EXCEPT FROM current_metrics));

DELETE FROM counted_metrics WHERE phase IN (FROM redefined);
INSERT INTO counted_metrics FROM current_metrics WHERE phase IN (FROM redefined);

CREATE OR REPLACE TEMP TABLE afresh AS
FROM redefined UNION SELECT phase FROM current_metrics WHERE getvariable('everything');

DELETE FROM sums WHERE phase IN (FROM afresh);

CREATE OR REPLACE TEMP TABLE changes AS
SELECT * EXCLUDE (kept_from) FROM remainder WHERE phase IN (FROM afresh);

SELECT count(*) FILTER (phase IN (FROM afresh)), count(*) FILTER (phase NOT IN (FROM afresh)) FROM counted_metrics;
