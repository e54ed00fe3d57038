-- What DuckDB needs beside rules/schema.sql and rules/macros.sql.

CREATE TABLE progress AS SELECT uuid()::VARCHAR AS cache, 0::BIGINT AS loaded, 0::BIGINT AS counted;

-- A token names an event together with its unit. Tokens were stored in format 1, so the formula stays.
CREATE MACRO low_bits(number) AS (number::HUGEINT & 18446744073709551615)::UBIGINT;
CREATE MACRO id_token(unit, event_digest) AS
    low_bits((unit::HUGEINT * 11400714819323198485 + event_digest) & ~15 | (unit & 15));
