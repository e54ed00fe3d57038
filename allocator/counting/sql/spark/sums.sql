-- For rules/remainder.sql.

CREATE OR REPLACE VIEW sums AS FROM merged;
