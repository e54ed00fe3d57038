"""Dimensions and properties on their way from a journal's frames to the archive's columns."""

import msgspec

from allocator.core.events import Event
from allocator.core.outcome import Entry
from allocator.store.archive.files import Archive
from allocator.store.archive.tables import tables_of
from allocator.store.batches import Answers, Events
from allocator.store.disk.journal import Frame
from allocator.store.redis.stream import Batch

NOW = 1_800_000_000_000
ENTRY = msgspec.msgpack.encode(Entry("x", "0" * 16, "live", "a", "split", True, 0.5, 0, None, None, None))
KOREA, BRAZIL = '{"country":"한국"}', '{"country":"BR"}'


def frame(*attributes):
    texts = [(text or "").encode() for text in attributes]
    return Frame(NOW, 0, [ENTRY] * len(texts), [b"u"] * len(texts), {}, True, texts if any(texts) else ())


def batch(number, *frames):
    answers = Answers.of("w", [msgspec.msgpack.encode(one) for one in frames])
    return Batch(number, "assignments", msgspec.msgpack.encode(answers))


def archived(folder, column, *pages):
    (folder / "pending").mkdir(exist_ok=True)
    archive = Archive(str(folder))
    facts = [fact for batches in pages for fact in tables_of(batches)]
    volume = archive.write("date=2027-01-15/000000000001-0-0.parquet", pages[-1][-1].number, facts)
    return [value for table in archive.read(volume, facts[0][0]) for value in table[column].to_pylist()]


def test_each_answer_keeps_its_own_attributes(tmp_path):
    first = [batch(1, frame(None, None))]
    second = [batch(2, frame(KOREA, None), frame(None), frame(BRAZIL, KOREA)), batch(3, frame(None))]
    third = [batch(4, frame(None)), batch(5, frame(BRAZIL))]
    expected = [None, None, KOREA, None, None, BRAZIL, KOREA, None, None, BRAZIL]
    assert archived(tmp_path, "attributes", first, second, third) == expected


def test_a_volume_may_have_no_attributes(tmp_path):
    assert archived(tmp_path, "attributes", [batch(1, frame(None))], [batch(2, frame(None))]) == [None, None]


def test_a_batch_holds_more_distinct_attributes_than_16_bits_count(tmp_path):
    texts = [f'{{"n":"{number}"}}' for number in range(70_000)]
    assert archived(tmp_path, "attributes", [batch(1, frame(*texts))]) == texts


def test_events_keep_their_properties_and_currency(tmp_path):
    plain = Event("buy", NOW, 5.0, "u", None, None, 1, None, None)
    rich = msgspec.structs.replace(plain, properties='{"platform":["ios"]}', currency="EUR")
    batches = [Batch(1, "events", msgspec.msgpack.encode(Events(NOW, [plain, rich])))]
    assert archived(tmp_path, "properties", batches) == [None, '{"platform":["ios"]}']
    assert archived(tmp_path, "currency", batches) == [None, "EUR"]
