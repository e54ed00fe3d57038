-- In place of rules/filters.sql, which takes a while to plan.

CREATE OR REPLACE TEMP VIEW filters_met AS SELECT 0::BIGINT AS ordinal, 0::BIGINT AS filter LIMIT 0;
