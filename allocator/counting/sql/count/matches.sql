-- Which enrolment, in which metric, each event belongs to.

CREATE OR REPLACE TEMP VIEW matches AS
WITH
lasting AS NOT MATERIALIZED (FROM enrolments WHERE period_end IS NULL),
reshuffled AS (FROM enrolments WHERE period_end IS NOT NULL),
pairs AS (
    SELECT events.*, phase, enrolment, enrolled_at
    FROM events
    JOIN lasting USING (unit)
    UNION ALL
    -- After a reshuffle a unit has many enrolments. An event goes to the first whose period has not ended.
    SELECT by_phase.*, enrolment, enrolled_at
    FROM (
        SELECT events.*, phase FROM events JOIN (SELECT DISTINCT unit, phase FROM reshuffled) USING (unit)
    ) AS by_phase
    ASOF JOIN reshuffled
        ON reshuffled.unit = by_phase.unit AND reshuffled.phase = by_phase.phase AND happened_at < period_end
)
SELECT ordinal, enrolment, enrolled_at, metric, is_value, window_length, covers_from, happened_at, value
FROM pairs
-- An event with two ids counts under its anonymous id only where its user id is not enrolled.
ANTI JOIN rivals
    ON rivals.preferred = pairs.preferred AND rivals.phase = pairs.phase
    AND happened_at >= rivals.enrolled_at - skew() AND happened_at < coalesce(rivals.period_end, 1::BIGINT << 60)
JOIN metrics USING (phase, event)
WHERE happened_at >= enrolled_at - skew()
    AND happened_at BETWEEN opened_at - skew() AND closed_at
    -- The skew is for the sender's clock. What had arrived before the phase opened is surely not its doing.
    AND coalesce(received_at >= opened_at, true)
    AND coalesce(pairs.experiment = metrics.experiment, true);
