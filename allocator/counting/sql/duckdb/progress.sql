SELECT
    cache, loaded, counted,
    (SELECT count(*) FROM first_answers) + (SELECT count(*) FROM distinct_events) AS facts,
    (SELECT count(*) FROM unmatched) AS unmatched_events
FROM progress;
