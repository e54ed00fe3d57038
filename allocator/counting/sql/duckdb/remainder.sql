-- Without its definition, a phase is counted afresh, and so takes in its remainder.

DELETE FROM counted_metrics WHERE phase IN (SELECT phase FROM remainder);
