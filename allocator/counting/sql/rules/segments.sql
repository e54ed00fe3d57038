-- The segments that the units of each profile belong to. Everyone is in the one that has no name.

CREATE OR REPLACE TEMP TABLE profiles AS
SELECT * EXCLUDE (opened_at, closed_at, period_length, buckets_per_doubling, users_repeat)
FROM (
    SELECT phase, profile, min(day_of(enrolled_at)) AS day, min(attributes) AS attributes
    FROM enrolments
    GROUP BY phase, profile
) AS distinct_profiles
JOIN phases USING (phase);

CREATE OR REPLACE TEMP VIEW memberships AS
SELECT phase, profile, '' AS dimension, '' AS segment, false AS merges_epochs FROM profiles
UNION ALL
SELECT phase, profile, 'day', (DATE '1970-01-01' + day::INTEGER)::VARCHAR, is_bandit FROM profiles
UNION ALL
SELECT phase, profile, dimension, coalesce(attribute_in(attributes, dimension), '(none)'), is_bandit
FROM (SELECT phase, profile, attributes, is_bandit, unnest(dimensions) AS dimension FROM profiles);
