-- Each engine adds its own `id_token`, `low_bits`, `attribute_in` and `property_in`.

-- Names are joined by their hashes, which is why a new version of DuckDB gets a new database.
CREATE MACRO phase_key(generation, id) AS hash(generation::VARCHAR, id::INTEGER);
CREATE MACRO name_key(name) AS CASE WHEN name IS NOT NULL THEN hash(name::VARCHAR) END;
-- An event name that only one metric of one phase listens to.
CREATE MACRO own_event(phase, metric) AS hash(phase, metric::INTEGER);

-- Null where there is no reshuffle.
CREATE MACRO end_of(period, opened_at, period_length) AS opened_at + (period + 1) * period_length;

-- Of a unit's answers, the lowest enrols it: the earliest, and of two at one time, one that has the user's id.
CREATE MACRO precedence(enrolled_at, user_id) AS 2 * enrolled_at + (user_id IS NULL)::INTEGER;

-- An event's place in the log.
CREATE MACRO ordinal_of(batch, place) AS (batch << 20) | place;
CREATE MACRO before_all() AS -9223372036854775807;

-- How long before its enrolment an event may be dated, for clocks differ.
CREATE MACRO skew() AS 5000;

-- A cohort is an aligned span of 2^k milliseconds, known by its last. It is at least 256 ms long, and
-- otherwise about a sixteenth of its age, so that cohorts only ever merge as they grow older.
CREATE MACRO cohort_bits(moment, today) AS floor(log2(greatest(today - moment, 4096) / 16))::BIGINT;
CREATE MACRO widened(moment, today, bits) AS
    CASE WHEN (today >> (bits + 1)) - (moment >> (bits + 1)) >= 16 THEN bits + 1 ELSE bits END;
CREATE MACRO cohort(moment, today) AS
    moment | ((1::BIGINT << widened(moment, today, cohort_bits(moment, today))) - 1);
-- That of enrolment also ends before a time whose later users are judged apart, as a ramp's present stage is.
CREATE MACRO parted_cohort(moment, today, parted_at) AS
    CASE WHEN moment < parted_at THEN least(cohort(moment, today), parted_at - 1) ELSE cohort(moment, today) END;

-- A guardrail's sums are kept by the power of two that a unit's total, or its own mean, reaches, so that they
-- can be capped at any. A size has the total's sign, and 100 stands for 2^0.
CREATE MACRO power_of(amount) AS 100 + greatest(floor(log2(abs(amount))), -99);
CREATE MACRO size_of(total, per) AS
    CASE WHEN total <> 0 THEN sign(total) * power_of(total / CASE WHEN per > 0 THEN per ELSE 1 END) ELSE 0 END;

CREATE MACRO day_of(moment) AS moment // 86400000;

-- A bandit opens an epoch a minute. In a segment, those from the 32nd on are merged into 16 runs a doubling.
CREATE MACRO run_bits(epoch) AS floor(log2(greatest(epoch, 16)))::INTEGER - 4;
CREATE MACRO run_of(epoch) AS 16 * run_bits(epoch) + (epoch >> run_bits(epoch));

CREATE MACRO capped(amount, cap) AS CASE WHEN abs(amount) > cap THEN sign(amount) * cap ELSE amount END;
-- A denominator is cut with its total, down to one event, so a unit that only has many keeps its own ratio.
CREATE MACRO capped_per(amount, per, cap) AS
    CASE WHEN abs(amount) > cap THEN greatest(per * cap / abs(amount), least(per, 1)) ELSE per END;
CREATE MACRO signed(amount) AS getvariable('sign') * amount;
CREATE MACRO sums_on(axis, units, total, squares) AS struct_pack(
    axis := axis,
    units := coalesce(units, 0)::DOUBLE,
    total := coalesce(total, 0)::DOUBLE,
    squares := coalesce(squares, 0)::DOUBLE
);

-- A code's three letters as one number. Any other name has one of a few below 0.
CREATE MACRO currency_key(code) AS
    CASE
        WHEN regexp_matches(code, '^[A-Z][A-Z][A-Z]$')
        THEN 65536 * ascii(code) + 256 * ascii(substring(code, 2)) + ascii(substring(code, 3))
        ELSE -1 - (ascii(code) + 31 * length(code) + 7 * ascii(reverse(code))) % 1000
    END::INTEGER;

CREATE MACRO as_number(text) AS CASE WHEN abs(try_cast(text AS DOUBLE)) < 1e308 THEN try_cast(text AS DOUBLE) END;

-- Text that sorts as versions do: 4.10 after 4.9, 4.2 with 4.2.0, and 4.2-beta before them. Null for no version.
CREATE MACRO version_part(version, part) AS
    regexp_extract(version, '^[vV]?([0-9]+)(?:[.]([0-9]+))?(?:[.]([0-9]+))?(?:[.]([0-9]+))?(?:(-).*|[+ ].*)?$', part);
CREATE MACRO version_key(version) AS
    lpad(nullif(version_part(version, 1), ''), 10, '0') || lpad(version_part(version, 2), 10, '0')
    || lpad(version_part(version, 3), 10, '0') || lpad(version_part(version, 4), 10, '0')
    || CASE WHEN version_part(version, 5) = '-' THEN '0' ELSE '1' END;

-- What a row's cohort has merged into by now. The first events of axis 4 are never parted.
CREATE MACRO aged(axis, moment, closed_at, parted_at) AS
    CASE
        WHEN moment = 0 THEN 0
        ELSE parted_cohort(moment, least(getvariable('now'), closed_at), CASE WHEN axis <> 4 THEN parted_at END)
    END;
