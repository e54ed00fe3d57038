-- What DuckDB needs beside rules/macros.sql.

-- A token names an event together with its unit. Tokens were stored in format 1, so the formula stays.
CREATE MACRO low_bits(number) AS (number::HUGEINT & 18446744073709551615)::UBIGINT;
CREATE MACRO id_token(unit, event_digest) AS
    low_bits((unit::HUGEINT * 11400714819323198485 + event_digest) & ~15 | (unit & 15));

CREATE MACRO attribute_in(attributes, name) AS (attributes::JSON::MAP(VARCHAR, VARCHAR))[name];
CREATE MACRO property_in(properties, name) AS (properties::JSON::MAP(VARCHAR, VARCHAR[]))[name];
