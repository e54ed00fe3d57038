-- Nothing is ever taken out of Spark's sums, so it keeps no replaced answers.

CREATE OR REPLACE VIEW first_answers AS SELECT *, NULL::BIGINT AS replaced_in FROM earliest;
