-- What Spark needs beside rules/macros.sql. Its hashes are signed, and its arithmetic wraps round.

CREATE MACRO low_bits(number) AS number;
-- The formula of duckdb/schema.sql, with its factor less 2^64.
CREATE MACRO id_token(unit, event_digest) AS ((unit * -7046029254386353131 + event_digest) & ~15) | (unit & 15);

CREATE MACRO arg_min_null(wanted, lowest) AS min_by(wanted, lowest);

CREATE MACRO attribute_in(attributes, name) AS try_element_at(from_json(attributes, 'map<string, string>'), name);
CREATE MACRO property_in(properties, name) AS
    try_element_at(from_json(properties, 'map<string, array<string>>'), name);
