-- Which enrolment, in which metric, each event belongs to.

-- After a reshuffle a unit has many enrolments. An event goes to the first whose period has not ended. Each has
-- a row for every tick of a period's length that its turn touches, so that an event is tried against only a few.
CREATE OR REPLACE TEMP VIEW turns AS
SELECT *, unnest(generate_series(turn_start // period_length, period_end // period_length)) AS tick
FROM (
    SELECT
        unit, phase, enrolment, enrolled_at, period_end, period_length,
        greatest(enrolled_at - skew(), lag(period_end) OVER (PARTITION BY unit, phase ORDER BY period)) AS turn_start
    FROM enrolments
    JOIN phases USING (phase)
    WHERE period_end IS NOT NULL
);

-- The enrolment of an event's unit in each phase.
CREATE OR REPLACE TEMP VIEW pairs AS
SELECT events.*, phase, enrolment, enrolled_at
FROM events
JOIN enrolments USING (unit)
WHERE period_end IS NULL
UNION ALL
SELECT by_phase.* EXCLUDE (tick), enrolment, enrolled_at
FROM (
    SELECT events.*, phase, happened_at // period_length AS tick
    FROM events
    JOIN (SELECT DISTINCT unit, phase FROM enrolments WHERE period_end IS NOT NULL) AS reshuffled USING (unit)
    JOIN phases USING (phase)
) AS by_phase
JOIN turns
    ON turns.unit = by_phase.unit AND turns.phase = by_phase.phase AND turns.tick = by_phase.tick
    AND happened_at >= turn_start AND happened_at < period_end;

CREATE OR REPLACE TEMP VIEW candidates AS
SELECT
    ordinal, repeated_token, phase, enrolment, value, currency, received_at,
    metric, is_binary, is_denominator, adds_values, needs_value,
    coalesce(currency <> own_currency, false) AS is_other_currency,
    happened_at - enrolled_at AS delay,
    delay < -skew() AS is_before,
    (is_before OR delay BETWEEN coalesce(window_start, -skew()) AND window_length)
        AND enrolled_at >= covers_from
        AND (filter IS NULL OR coalesce(list_contains(filters, filter), false)) AS counts
FROM pairs
-- An event with two ids counts under its anonymous id only where its user id is not enrolled.
ANTI JOIN rivals
    ON rivals.unit = pairs.unit AND rivals.preferred = pairs.preferred AND rivals.phase = pairs.phase
    AND happened_at BETWEEN rivals.counts_from AND rivals.counts_until
JOIN metrics USING (phase, event)
WHERE happened_at <= closed_at AND CASE
    WHEN happened_at >= enrolled_at - skew() THEN
        happened_at >= opened_at - skew()
        -- The skew is for the sender's clock. What had arrived before the phase opened is surely not its doing.
        AND coalesce(received_at >= opened_at, true)
        AND coalesce(pairs.experiment = metrics.experiment, true)
    -- One window before that is the covariate. An event that names an answer may be that answer's doing.
    ELSE happened_at >= greatest(enrolled_at - skew() - window_length, past_from) AND pairs.experiment IS NULL
END;

-- Of several events with one token, the first in the log that can count does.
CREATE OR REPLACE TEMP VIEW matches AS
FROM candidates WHERE repeated_token IS NULL
UNION ALL
SELECT * EXCLUDE (first_ordinal)
FROM (
    SELECT
        *,
        min(ordinal) OVER (
            PARTITION BY repeated_token, phase, metric, is_denominator, is_before, counts
        ) AS first_ordinal
    FROM candidates
    WHERE repeated_token IS NOT NULL
)
WHERE ordinal = first_ordinal;
