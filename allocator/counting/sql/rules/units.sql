-- A range of units in order of enrolment, for the export.

SELECT enrolment, unit, period, enrolled_at, grp, slot, epoch, user_id, reason, propensity, attributes
FROM enrolments
WHERE enrolled_at >= getvariable('since')
ORDER BY enrolled_at, batch, arrival;
