-- The users' new sums take the place of the old.

DELETE FROM user_sums
USING (SELECT DISTINCT phase, person, dimension, segment FROM earlier_users) AS replaced
WHERE user_sums.phase = replaced.phase AND user_sums.person = replaced.person
    AND user_sums.dimension = replaced.dimension AND user_sums.segment = replaced.segment;

INSERT INTO user_sums FROM later_users;
INSERT INTO changes FROM user_cells;
