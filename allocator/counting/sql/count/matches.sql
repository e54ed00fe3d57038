-- Which enrolment, in which metric, each event belongs to.

-- The enrolment of an event's unit in each phase.
CREATE OR REPLACE TEMP VIEW pairs AS
SELECT events.*, phase, enrolment, enrolled_at
FROM events
JOIN enrolments USING (unit)
WHERE period_end IS NULL
UNION ALL
-- After a reshuffle a unit has many. An event goes to the first whose period has not ended.
SELECT by_phase.*, enrolment, enrolled_at
FROM (
    SELECT events.*, phase
    FROM events
    JOIN (SELECT DISTINCT unit, phase FROM enrolments WHERE period_end IS NOT NULL) USING (unit)
) AS by_phase
ASOF JOIN (FROM enrolments WHERE period_end IS NOT NULL) AS periods
    ON periods.unit = by_phase.unit AND periods.phase = by_phase.phase AND happened_at < period_end;

CREATE OR REPLACE TEMP VIEW candidates AS
SELECT
    ordinal, repeated_token, phase, enrolment, metric, is_value, value,
    happened_at - enrolled_at AS delay,
    delay <= window_length AND enrolled_at >= covers_from AS is_in_window
FROM pairs
-- An event with two ids counts under its anonymous id only where its user id is not enrolled.
ANTI JOIN rivals
    ON rivals.preferred = pairs.preferred AND rivals.phase = pairs.phase
    AND happened_at BETWEEN rivals.counts_from AND rivals.counts_until
JOIN metrics USING (phase, event)
WHERE happened_at >= enrolled_at - skew()
    AND happened_at BETWEEN opened_at - skew() AND closed_at
    -- The skew is for the sender's clock. What had arrived before the phase opened is surely not its doing.
    AND coalesce(received_at >= opened_at, true)
    AND coalesce(pairs.experiment = metrics.experiment, true);

-- Of several events with one token, the first in the log that can count does.
CREATE OR REPLACE TEMP VIEW matches AS
FROM candidates WHERE repeated_token IS NULL
UNION ALL
FROM candidates WHERE repeated_token IS NOT NULL
QUALIFY ordinal = min(ordinal) OVER (PARTITION BY repeated_token, phase, metric, is_in_window);
