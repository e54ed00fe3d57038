-- New events that some metric uses are either duplicates or, for now, unmatched.

CREATE OR REPLACE TEMP TABLE untallied AS
SELECT
    ordinal, deadline,
    ordinal IN (SELECT arrival >> 1 FROM repeats)
        AND ordinal NOT IN (
            SELECT ordinal FROM arrivals ANTI JOIN repeats USING (arrival)
            WHERE ordinal IN (SELECT arrival >> 1 FROM repeats)
        ) AS is_duplicate
FROM new_events
WHERE batch > getvariable('tallied') AND event IN (SELECT event FROM used_events);

INSERT INTO unmatched SELECT ordinal, deadline FROM untallied WHERE NOT is_duplicate;

SELECT count(*) FROM untallied WHERE is_duplicate;
