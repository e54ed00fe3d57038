-- The definitions that the sums must follow now, and the phases where those have changed.

CREATE OR REPLACE TEMP TABLE current_metrics AS
SELECT
    phase, experiment, generation, phase_id, opened_at, closed_at, period_length,
    -- While a phase is small, hardly two different totals share a bucket.
    CASE WHEN units > 5000 THEN 128 ELSE 1 << 24 END AS buckets_per_doubling,
    past_from, users_repeat, is_bandit, parted_at, dimensions, is_judged, is_sized,
    metric, event, is_ratio, is_binary, is_denominator, adds_values,
    needs_value, cap, own_currency, window_start, window_length, covers_from, filter, clauses, conditions
FROM defined_metrics
LEFT JOIN sizes USING (phase);

CREATE OR REPLACE TEMP TABLE redefined AS
SELECT DISTINCT phase
FROM ((FROM current_metrics EXCEPT FROM counted_metrics) UNION ALL (FROM counted_metrics EXCEPT FROM current_metrics));
