-- Events for which no enrolment can turn up any more.

CREATE OR REPLACE TEMP TABLE given_up AS FROM unmatched WHERE deadline < getvariable('logged_until');

DELETE FROM unmatched WHERE deadline < getvariable('logged_until');

SELECT count(*) FILTER (is_repeat) AS repeats, count(*) FILTER (NOT is_repeat) AS others FROM given_up;
