-- A new event that some metric uses is a duplicate if nothing was kept of it, and otherwise, for now, unmatched.

CREATE OR REPLACE TEMP TABLE untallied AS
WITH repeated AS (
    SELECT ordinal, bool_and(is_copy IS true) AS is_copy
    FROM (SELECT ordinal, arrival, unit FROM by_unit WHERE ordinal IN (SELECT ordinal FROM repeats))
    LEFT JOIN (SELECT arrival, unit, is_copy FROM repeats) USING (arrival, unit)
    GROUP BY ordinal
)
SELECT ordinal, deadline, is_copy
FROM new_events
LEFT JOIN repeated USING (ordinal)
WHERE batch > getvariable('tallied') AND event IN (SELECT event FROM used_events);

INSERT INTO unmatched SELECT ordinal, deadline, is_copy IS NOT NULL FROM untallied WHERE is_copy IS NOT true;

SELECT count(*) AS copies FROM untallied WHERE is_copy;
