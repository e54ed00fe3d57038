-- As sums.sql does for the phases' sums.

INSERT INTO user_changes
SELECT
    phase, person, dimension, segment, grp, slot, metric,
    signed(draws), signed(total), signed(per), signed(total_squares), signed(total_x_per), signed(per_squares)
FROM user_parts;
