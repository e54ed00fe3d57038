-- What DuckDB needs beside rules/schema.sql.

CREATE TABLE progress AS SELECT uuid()::VARCHAR AS cache, 0::BIGINT AS loaded, 0::BIGINT AS counted;
