-- The ledger of format 1, with each unit's id from the answer that enrolled it.

CREATE OR REPLACE TEMP VIEW new_enrolments AS
SELECT
    phase_key(generation, phase_id) AS phase, name_key(generation) AS experiment, period, incoming.unit,
    timestamp AS enrolled_at, grp, slot, key AS epoch, user_id, reason, propensity,
    NULL::VARCHAR AS attributes, batch, position
FROM incoming
LEFT JOIN old_answers
    ON old_answers.unit = incoming.unit AND experiment = name_key(generation) AND answered_at = timestamp
WHERE part = 'enrolment';
