-- The facts that attribution reads: those of a range of units, as they stood after some batch of the log.

CREATE OR REPLACE TEMP MACRO is_in_view(unit, batch, replaced_in) AS
    unit BETWEEN getvariable('lowest') AND getvariable('highest')
    AND batch <= getvariable('upto')
    AND (replaced_in IS NULL OR replaced_in > getvariable('upto'));

CREATE OR REPLACE TEMP VIEW enrolments AS
SELECT rowid AS enrolment, * FROM chosen_answers WHERE is_in_view(unit, batch, replaced_in);

CREATE OR REPLACE TEMP VIEW events AS FROM chosen_events WHERE is_in_view(unit, batch, NULL);

CREATE OR REPLACE TEMP VIEW rivals AS FROM chosen_rivals WHERE is_in_view(unit, batch, replaced_in);
