-- An event speaks of a person, by one id or two, or of a per-request draw, or of both.

CREATE OR REPLACE TEMP TABLE new_events AS
SELECT
    ordinal_of(batch, position) AS ordinal, batch, name_key(event) AS event, timestamp AS happened_at, received_at,
    value, currency_key(currency::VARCHAR) AS currency, properties::VARCHAR AS properties,
    event_digest, user_digest, anonymous_digest, draw_digest,
    name_key(generation) AS experiment,
    CASE WHEN coalesce(user_id, anonymous_id, generation) IS NULL THEN name_key(assignment_id) END AS assignment,
    least(timestamp, received_at) + skew() AS deadline
FROM incoming;

-- One that has only an assignment id counts only in that answer's experiment. An id in format 1 tells
-- which only once its answer is in the log, and until then counts in all, as it did in that format.
CREATE OR REPLACE TEMP TABLE named_answers AS
SELECT assignment, min(experiment) AS answered_in, min(batch) AS answer_batch
FROM old_ids
WHERE assignment IN (SELECT assignment FROM new_events WHERE assignment IS NOT NULL)
GROUP BY assignment;

CREATE OR REPLACE TEMP TABLE arrivals AS
SELECT
    2 * ordinal AS arrival, ordinal, batch, event, happened_at, received_at, value, currency, properties,
    event_digest, CASE WHEN answer_batch < batch THEN answered_in ELSE experiment END AS experiment,
    coalesce(user_digest, anonymous_digest) AS first_id,
    CASE WHEN anonymous_digest <> user_digest THEN anonymous_digest END AS second_id
FROM new_events
LEFT JOIN named_answers USING (assignment)
WHERE coalesce(user_digest, anonymous_digest) IS NOT NULL
UNION ALL
SELECT
    2 * ordinal + 1, ordinal, batch, event, happened_at, received_at, value, currency, properties,
    event_digest, NULL, draw_digest, NULL
FROM new_events
WHERE draw_digest IS NOT NULL;
