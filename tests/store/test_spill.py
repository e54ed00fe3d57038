import shutil

import msgspec
import pytest

from allocator.store.disk import journal
from allocator.store.disk.journal import Frame, Journal
from allocator.store.disk.segments import list_segments, read_stretch


@pytest.fixture
def unwritable(tmp_path, monkeypatch):
    """A journal's folder that cannot be made, and shared memory of this test's own."""
    (tmp_path / "shm").mkdir()
    monkeypatch.setattr(journal, "SHARED_MEMORY", tmp_path / "shm")
    return tmp_path / "absent" / "journal"


def serials(folder):
    frames = (frame for segment in list_segments(folder) for frame in read_stretch(segment, 0).frames)
    return [msgspec.msgpack.decode(frame, type=Frame).serial for frame in frames]


def test_answers_go_on_spilling_after_shared_memory_is_cleaned(unwritable):
    writer = Journal(unwritable, 1 << 20)
    writer.append(Frame(0, 1, [b"record"], [b"u1"], {}))
    assert serials(unwritable) == [1]
    (own,) = journal.SHARED_MEMORY.iterdir()
    shutil.rmtree(own)
    writer.append(Frame(0, 2, [b"record"], [b"u2"], {}))
    assert (serials(unwritable), writer.held) == ([2], 0)
    writer.close()
