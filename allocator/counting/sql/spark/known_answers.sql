-- Answers that are known already compete with the new ones.

INSERT INTO new_enrolments BY NAME SELECT * EXCLUDE (replaced_in) FROM first_answers;
