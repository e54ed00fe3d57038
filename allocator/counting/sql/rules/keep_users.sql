-- Adds the changes to the users' sums. What those users gave the phase's sums is taken out, and put in anew.

CREATE OR REPLACE TEMP TABLE earlier_users AS
FROM user_sums
SEMI JOIN (SELECT DISTINCT phase, person, dimension, segment FROM user_changes) AS touched_users
    USING (phase, person, dimension, segment);

CREATE OR REPLACE TEMP TABLE later_users AS
SELECT
    phase, person, dimension, segment, grp, slot, metric,
    sum(draws) AS draws, sum(total) AS total, sum(per) AS per,
    sum(total_squares) AS total_squares, sum(total_x_per) AS total_x_per, sum(per_squares) AS per_squares
FROM (FROM earlier_users UNION ALL FROM user_changes)
GROUP BY ALL
HAVING sum(draws) <> 0;

CREATE OR REPLACE TEMP VIEW signed_users AS
SELECT -1 AS sign, * FROM earlier_users UNION ALL SELECT 1, * FROM later_users;
