-- A file is split by one dimension at most, so each profile is one segment.

CREATE VIEW memberships AS
SELECT 0 AS phase, profile, '' AS dimension, '' AS segment, false AS merges_epochs FROM segments
UNION ALL
SELECT 0, profile, dimension, segment, merges_epochs FROM segments WHERE dimension <> '';
