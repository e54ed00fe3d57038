-- Events that have found an enrolment no longer wait for one.

DELETE FROM unmatched
WHERE ordinal IN (
    SELECT ordinal FROM matches WHERE NOT is_before AND ordinal >= (SELECT min(ordinal) FROM unmatched)
);
