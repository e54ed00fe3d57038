-- Every unit of the phase that is named in `incoming`, for an export.

CREATE OR REPLACE TEMP TABLE metrics AS
FROM counted_metrics WHERE phase IN (SELECT phase_key(generation, phase_id) FROM incoming);

CREATE OR REPLACE VIEW wanted_answers AS SELECT *, position AS arrival FROM first_answers;

CREATE OR REPLACE VIEW wanted_events AS FROM distinct_events;
