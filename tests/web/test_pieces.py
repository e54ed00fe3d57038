"""The standard library's parser is the oracle."""

import asyncio
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allocator.web.api import parsing, pieces

TEXT = st.text('a},{[]":\\ \n', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(TEXT, inner, max_size=4),
)


def outcome(parse, text):
    try:
        return repr(parse(text))
    except json.JSONDecodeError:
        return "not JSON"


@settings(max_examples=500, deadline=None)
@given(st.lists(VALUES), st.sampled_from([None, 1]), st.integers(1, 60), st.data())
def test_pieces_of_any_size_read_as_the_whole_does(values, indent, piece, data):
    text = json.dumps(values, indent=indent)
    at = data.draw(st.integers(0, len(text)))
    damaged = text[:at] + data.draw(st.sampled_from(["", *',:[]{}" 1'])) + text[at + 1 :]
    with patch.object(pieces, "PIECE", piece):
        for one in (text, damaged):
            assert outcome(lambda it: asyncio.run(pieces.in_pieces(it)), one) == outcome(json.loads, one)


EVENT = {"user_id": "u", "event": "sale", "products": [{"sku": "},{"}, {"sku": 2}]}
MANY = [EVENT] * 20_000


@pytest.mark.parametrize(
    ("text", "items"),
    [
        (json.dumps(MANY), MANY),
        ("\n".join(map(json.dumps, MANY)), MANY),
        (json.dumps({"batch": MANY}), [{"batch": MANY}]),
        (f"{{}}\n{json.dumps({'long': MANY})}", [{}, {"long": MANY}]),
    ],
    ids=["array", "lines", "envelope", "long line"],
)
def test_other_work_goes_on_while_a_large_body_is_parsed(text, items):
    async def count_turns():
        parse, turns = asyncio.create_task(parsing.parse_items(text.encode())), 0
        while not parse.done():
            turns += 1
            await asyncio.sleep(0)
        return parse.result(), turns

    parsed, turns = asyncio.run(count_turns())
    assert parsed == items
    assert turns > len(text) / (2 * pieces.PIECE)
