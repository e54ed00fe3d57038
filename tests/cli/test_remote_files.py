"""An experiment's file, as people type and save it."""

import json
from pathlib import Path

import pytest

from allocator.cli.remote.apply import read_wanted
from allocator.core.errors import Invalid

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
TWO = "variants: [{key: a}, {key: b}]\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="test.yaml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_wanted(tmp_path / name, None)

    return read


def with_payload(text):
    return f"variants:\n  - key: a\n  - key: b\n    payload: {text}\n"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(example):
    assert read_wanted(example, None).key == example.stem


def test_text_is_taken_as_typed(read):
    names = ["off", "on", "no", "true", "010", "1.10", "1e3", "2027-01-02", "12:30", "0x1F", "="]
    wanted = read(
        "key: 2027\nsalt: 007\ndescription: 2027-01-02\nnote: 1.10\n"
        + "variants:\n"
        + "".join(f"  - key: {name}\n" for name in names)
        + "overrides: {0123: on, 9007199254740993: 1.10, no: no}\n"
        + "targeting: {country: [NO, KR], version: [1.10, 7], beta: [True], zip: [01234]}\n"
    )
    definition = wanted.definition
    assert (wanted.key, wanted.note, definition.salt, definition.description) == (
        "2027",
        "1.10",
        "007",
        "2027-01-02",
    )
    assert [variant.key for variant in definition.variants] == names
    assert definition.overrides == {"0123": "on", "9007199254740993": "1.10", "no": "no"}
    assert definition.targeting == {
        "country": ["NO", "KR"],
        "version": ["1.10", "7"],
        "beta": ["true"],
        "zip": ["01234"],
    }


def test_a_metrics_conditions_are_taken_as_typed(read):
    definition = read(
        TWO + "dimensions: [no, 010]\n"
        "metrics:\n  - key: m\n    type: ratio\n    per: on\n    cap: 1e3\n    where:\n"
        "      country: [NO, on, 1.10, True]\n"
        "      off: {not: NO, starts_with: 010, ends_with: [1.10, yes], version: 4.10}\n"
        "      value: {gte: 010, lt: 1_000}\n"
    ).definition
    (metric,) = definition.metrics
    assert (definition.dimensions, metric.per, metric.cap) == (["no", "010"], "on", 1000)
    assert metric.where == {
        "country": ["NO", "on", "1.10", "true"],
        "off": {"not": ["NO"], "starts_with": ["010"], "ends_with": ["1.10", "yes"], "version": "4.10"},
        "value": {"gte": 10, "lt": 1000},
    }
    with pytest.raises(Invalid, match=r"metrics\[0\].where.country: input should be a valid list"):
        read(TWO + "metrics: [{key: m, where: {country: NO}}]")


def test_numbers_are_decimal_and_switches_take_yes(read):
    definition = read(
        TWO
        + "traffic: 010\nanalysis: {alpha: 1e-2, planned_users: 10_000}\n"
        + "metrics: [{key: m, guardrail: yes}]\nramp:\n"
    ).definition
    assert (definition.traffic, definition.analysis.alpha, definition.analysis.planned_users) == (
        10,
        0.01,
        10_000,
    )
    assert definition.metrics[0].guardrail is True


def test_a_payload_is_json(read):
    typed = (
        "{on: true, 1: 2.5, until: 2027-01-02, at: 12:30, none: null, word: 'no', list: [1, '1', !!str 1]}"
    )
    assert json.dumps(read(with_payload(typed)).definition.variants[1].payload) == json.dumps(
        {
            "on": True,
            "1": 2.5,
            "until": "2027-01-02",
            "at": "12:30",
            "none": None,
            "word": "no",
            "list": [1, "1", "1"],
        }
    )


def test_anchors_and_merges_work(read):
    text = "variants:\n  - {key: a, payload: &a {x: 1, y: 1}}\n  - {key: b, payload: &b {<<: *a, y: 2}}\n"
    variants = read(
        text + "  - {key: c, payload: {z: 3, <<: *b}}\n  - {key: d, payload: *b}\n"
    ).definition.variants
    assert [one.payload for one in variants[1:]] == [
        {"x": 1, "y": 2},
        {"x": 1, "y": 2, "z": 3},
        {"x": 1, "y": 2},
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_byte_order_marks_and_windows_lines(read, encoding):
    as_yaml = f"---\ndescription: Café 😀\n{TWO}---\n".replace("\n", "\r\n")
    as_json = json.dumps({"description": "Café 😀", "variants": [{"key": "a"}, {"key": "b"}]}, indent="\t")
    assert read(as_yaml.encode(encoding)).definition.description == "Café 😀"
    assert read(as_json.encode(encoding), "test.json").definition.description == "Café 😀"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TWO + "traffic: 5\ntraffic: 50\n", "line 3, 'traffic' is given twice"),
        (TWO + "overrides: {1: a, '1': b}\n", "'1' is given twice"),
        ("variants:\n\t- key: a\n", "line 2 has a tab"),
        ("variants:\n  - key: a\n - key: b\n", "line 3 is not valid YAML"),
        (TWO + "---\n" + TWO, "line 3, a second document"),
        (with_payload("{enabled: yes}"), 'line 4, yes can be read two ways: write true or "yes"'),
        (with_payload("{country: NO}"), 'write false or "NO"'),
        (with_payload("{zip: 01234}"), 'write 1234 or "01234"'),
        (with_payload("#0a0"), "quote text that begins with '#'"),
        (with_payload("{{name}}"), "quote a value"),
        (with_payload("1e999"), "finite"),
        (with_payload("!!python/name:os.getcwd"), "is not supported"),
        (with_payload("&a [*a]"), "refers to itself"),
        (TWO + "traffic: 50%\n", "traffic"),
        (TWO + "traffic: 1,5\n", "traffic"),
        (TWO + "ramp: {hold: 30}\n", "ramp.hold must be a duration"),
        (TWO + "trafic: 50\n", "trafic is not a known field"),
        (TWO + "trafic:\n", "trafic is not a known field"),
        (TWO + "key: my test\n", "key 'my test'"),
        ("varients: []", "variants is required, and varients is not a known field"),
        ("description:\xa0x\n" + TWO, "no-break spaces"),
        ("", "one experiment"),
        ("- a\n- b\n", "one experiment"),
        (f"description: Café\n{TWO}".encode("cp1252"), "save it as UTF-8"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_what_is_wrong_or_unclear_is_named(read, content, message):
    with pytest.raises(Invalid, match=r"test\.yaml: ") as refusal:
        read(content)
    assert message in refusal.value.detail


def test_json_may_not_repeat_a_field_or_be_cut_short(read):
    with pytest.raises(Invalid, match="'traffic' is given twice"):
        read('{"traffic": 5, "traffic": 50}', "test.json")
    with pytest.raises(Invalid, match="line 2 is not valid JSON"):
        read('{\n"traffic": ', "test.json")
