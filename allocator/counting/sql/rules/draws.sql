-- For user_totals.sql.

CREATE OR REPLACE TEMP VIEW draw_totals AS
SELECT totals.*, person, weight, is_ratio
FROM totals
JOIN (SELECT enrolment, person, weight FROM enrolments) AS people USING (enrolment)
JOIN kinds USING (phase, metric);
