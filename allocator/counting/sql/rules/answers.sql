-- Of the log's new answers, those that can enrol their unit.

CREATE OR REPLACE TEMP VIEW new_enrolments AS
SELECT
    phase_key(generation, phase_id) AS phase, name_key(generation) AS experiment, period, unit,
    timestamp AS enrolled_at, grp, slot, epoch, user_id, reason::VARCHAR AS reason, propensity,
    attributes::VARCHAR AS attributes, batch, position
FROM incoming
WHERE grp IS NOT NULL;

-- An assignment id in format 1 does not name its experiment. A per-request draw's begins with an r.
INSERT INTO old_ids
SELECT name_key(assignment_id), name_key(generation), batch
FROM incoming
WHERE NOT ends_with(assignment_id, generation) AND NOT starts_with(assignment_id, 'r');

-- Its files have no cells. These come from the ledger, which in turn has no ids.
INSERT INTO old_answers
SELECT name_key(generation), unit, timestamp, user_id, reason, propensity
FROM incoming
WHERE enrolled AND grp IS NULL;
