-- A deleted experiment's units are of no more use here.

DELETE FROM first_answers
WHERE experiment IN (SELECT name_key(generation) FROM incoming WHERE state = 'deleted');
