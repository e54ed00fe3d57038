-- Every user of the file is new.

CREATE VIEW counted_metrics AS FROM metrics;
CREATE TEMP TABLE signed_users AS SELECT 1 AS sign, * FROM user_parts;
