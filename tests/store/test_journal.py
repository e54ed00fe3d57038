import random

import msgspec
import pytest

from allocator.store.disk.journal import HEADER, Frame, Journal
from allocator.store.disk.segments import list_segments, read_stretch


def write(folder, count):
    """A finished segment, and where each of its frames ends."""
    journal, ends = Journal(folder, 1 << 30), []
    for serial in range(count):
        journal.append(Frame(1_800_000_000_000, serial, [b"entry"], [b"user%d" % serial], {}))
        ends.append(list_segments(folder)[0].size)
    journal.close()
    return list_segments(folder)[0].path, ends


def read(folder):
    (segment,) = list_segments(folder)
    stretch = read_stretch(segment, 0)
    assert stretch.end == segment.size
    return [msgspec.msgpack.decode(body, type=Frame).serial for body in stretch.frames], stretch.damaged


def test_a_segment_cut_at_any_byte_gives_its_whole_records(tmp_path):
    path, ends = write(tmp_path, 3)
    whole = path.read_bytes()
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        torn = length > len(HEADER) and length not in ends
        assert read(tmp_path) == (list(range(sum(end <= length for end in ends))), torn)


@pytest.mark.parametrize("fill", [b"\0", b"\xff", b"\x01"])
def test_a_hole_costs_only_the_records_that_it_touches(tmp_path, fill):
    path, ends = write(tmp_path, 50)
    whole, rng = path.read_bytes(), random.Random(1)
    spans = list(zip([len(HEADER), *ends], ends, strict=False))
    for _ in range(200):
        start, length = rng.randrange(len(whole) - 200), rng.randrange(1, 200)
        holed = whole[:start] + fill * length + whole[start + length :]
        path.write_bytes(holed)
        intact = [serial for serial, (a, b) in enumerate(spans) if holed[a:b] == whole[a:b]]
        assert read(tmp_path) == (intact, len(intact) < 50)


def test_half_a_record_is_waited_for_while_its_writer_lives(tmp_path):
    journal = Journal(tmp_path, 1 << 30)
    journal.append(Frame(1_800_000_000_000, 0, [b"entry"], [b"user"], {}))
    (segment,) = list_segments(tmp_path)
    assert read_stretch(segment._replace(size=segment.size - 1), 0) == ([], len(HEADER), 0)
    journal.close()
