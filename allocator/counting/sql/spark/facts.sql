-- The facts that attribution reads: all that were chosen, or for an export those of a range of units.

CREATE OR REPLACE VIEW enrolments AS
FROM (SELECT monotonically_increasing_id() AS enrolment, * FROM chosen_answers)
WHERE unit BETWEEN getvariable('lowest') AND getvariable('highest');

CREATE OR REPLACE VIEW events AS FROM chosen_events WHERE unit BETWEEN getvariable('lowest') AND getvariable('highest');

CREATE OR REPLACE VIEW rivals AS FROM chosen_rivals;
