-- A deleted experiment's units are of no more use here, unless a restore has brought it back.

DELETE FROM first_answers
WHERE experiment IN (SELECT name_key(generation) FROM incoming WHERE state = 'deleted')
    AND experiment NOT IN (SELECT experiment FROM defined_metrics);
