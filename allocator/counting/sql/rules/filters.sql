-- Which events meet which `where`. Each of its clauses has a row in `conditions` for every operand, and is met
-- if any element of the property passes any of those rows. Passing a row of clause 0, a `not`, fails the event.

CREATE OR REPLACE TEMP VIEW conditions AS
SELECT event, filter, clauses, one.clause, one.property, one.test, one.operand, one.bound
FROM (
    SELECT event, filter, clauses, unnest(conditions) AS one
    FROM (SELECT DISTINCT event, filter, clauses, conditions FROM metrics WHERE filter IS NOT NULL)
);

CREATE OR REPLACE TEMP VIEW elements AS
SELECT ordinal, event, property, text, coalesce(value, as_number(text)) AS number
FROM (
    SELECT
        ordinal, event, property, CASE WHEN property = 'value' THEN value END AS value,
        unnest(CASE WHEN property = 'value' THEN [''] ELSE property_in(properties, property) END) AS text
    FROM wanted_events
    JOIN (SELECT DISTINCT event, property FROM conditions) AS named USING (event)
    WHERE CASE WHEN property = 'value' THEN value IS NOT NULL ELSE properties IS NOT NULL END
);

CREATE OR REPLACE TEMP VIEW passed AS
SELECT ordinal, filter, clauses, clause
FROM elements
JOIN conditions USING (event, property)
WHERE test = 'is' AND text = operand
UNION ALL
SELECT ordinal, filter, clauses, clause
FROM elements
JOIN conditions USING (event, property)
WHERE test <> 'is' AND CASE test
    WHEN 'present' THEN true
    WHEN 'starts_with' THEN starts_with(text, operand)
    WHEN 'ends_with' THEN ends_with(text, operand)
    WHEN '=' THEN number = bound
    WHEN '>' THEN number > bound
    WHEN '>=' THEN number >= bound
    WHEN '<' THEN number < bound
    WHEN '<=' THEN number <= bound
    WHEN 'version =' THEN version_key(text) = version_key(operand)
    WHEN 'version >' THEN version_key(text) > version_key(operand)
    WHEN 'version >=' THEN version_key(text) >= version_key(operand)
    WHEN 'version <' THEN version_key(text) < version_key(operand)
    WHEN 'version <=' THEN version_key(text) <= version_key(operand)
END;

CREATE OR REPLACE TEMP VIEW filters_met AS
SELECT ordinal, filter
FROM (SELECT DISTINCT ordinal, filter, clauses, clause FROM passed)
GROUP BY ordinal, filter, clauses
HAVING min(clause) > 0 AND count(*) = clauses;
