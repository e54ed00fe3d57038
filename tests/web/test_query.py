from urllib.parse import parse_qsl, quote, quote_plus

from hypothesis import given, settings
from hypothesis import strategies as st

from allocator.core.dimensions import logged_attributes
from allocator.web.api.asks import from_query
from allocator.web.api.query import KnownAttributes

TEXTS = st.text("ab.&=+% 한\n", max_size=3)
NAMES = st.sampled_from(["attr.a", "attr.b", "attr.", "attr.한 &", "other", "xattr.a"])


@settings(derandomize=True, database=None, max_examples=500)
@given(st.lists(st.tuples(NAMES, TEXTS), max_size=4), st.integers(0, 4), st.sampled_from([quote, quote_plus]))
def test_a_query_in_any_order_is_read_as_the_standard_library_reads_it(pairs, at, escape):
    fields = [f"{escape(name)}={escape(value)}" for name, value in pairs]
    query = "&".join([*fields[:at], "experiment=e&user_id=u", *fields[at:]])
    read = parse_qsl(query, keep_blank_values=True)
    attributes = {name.removeprefix("attr."): value for name, value in read if name.startswith("attr.")}
    assert from_query(query.encode()) == from_query(query.encode()) == ("e", "u", attributes, False)


def test_a_field_after_the_attributes_is_still_read():
    assert from_query(b"experiment=e&user_id=u&attr.a=1&attr%2Eb=2&peek=1") == (
        "e",
        "u",
        {"a": "1", "b": "2"},
        True,
    )
    assert from_query(b"experiment=e&user_id=u&attr.a=1") == ("e", "u", {"a": "1"}, False)


def test_ever_new_attributes_take_bounded_memory_and_do_not_shut_out_the_usual_for_good():
    known, most, usual, is_remembered = KnownAttributes(), 0, b"&attr.country=KR", False
    for number in range(200_000):
        assert known[b"&attr.n=%0100d" % number] == {"n": f"{number:0100d}"}
        most = max(most, len(known))
        if number > 10_000:
            is_remembered = known[usual] is known[usual]
    assert most < 5_000 and is_remembered


def test_shared_attributes_give_each_experiment_its_own_dimensions():
    attributes = KnownAttributes()[b"&attr.a=1&attr.b=2"]
    for _ in range(2):
        assert logged_attributes(("b", "a"), attributes) == b'{"b":"2","a":"1"}'
        assert logged_attributes(("a",), attributes) == b'{"a":"1"}'
        assert logged_attributes(("c",), attributes) == b""
