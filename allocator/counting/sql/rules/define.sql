-- The catalog's metrics, as the other statements want them.

CREATE OR REPLACE TEMP TABLE used_events AS SELECT DISTINCT name_key(event) AS event FROM incoming;

CREATE OR REPLACE TEMP TABLE defined_metrics AS
WITH named AS (
    SELECT
        * EXCLUDE (event, currency), phase_key(generation, phase_id) AS phase, name_key(generation) AS experiment,
        currency_key(currency) AS own_currency, name_key(event) AS event
    FROM incoming
    WHERE phase_id IS NOT NULL
)
FROM named
UNION ALL
SELECT * EXCLUDE (event), own_event(phase, metric) FROM named WHERE has_carried_totals;
