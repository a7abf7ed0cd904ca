"""Unpacking what a fetch gives."""

import struct
import time

import pytest
from aiokafka import codec
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.kafka import batches
from allotd.kafka.records import UNPACKED_BYTES

CODECS = {0: bytes, 1: codec.gzip_encode, 2: codec.snappy_encode, 3: codec.lz4_encode, 4: codec.zstd_encode}
TRANSACTIONAL, CONTROL = 0x10, 0x30


def batch(base, records, *, attributes=0, producer=-1, header_name=b"NAME", header_at=1):
    builder = DefaultRecordBatchBuilder(2, 0, 0, producer, 0, 0, 1 << 30)
    for offset, (key, value) in enumerate(records):
        builder.append(offset, 1000 + offset, key, value, [("NAME", b"v")] if offset == header_at else [])
    data = bytes(builder.build()).replace(b"NAME", header_name)
    checked = struct.pack(">h", attributes) + data[23:61] + bytes(CODECS[attributes & 7](data[61:]))
    return struct.pack(">qi", base, 9 + len(checked)) + data[12:17] + struct.pack(">I", calc_crc32c(checked)) + checked


def read(data, position=0, aborted=()):
    sips = list(batches.unpack(data, position, aborted))
    return [record for sip in sips for record in sip.records], sips[-1].next if sips else position


@pytest.mark.parametrize("compression", CODECS)
def test_records_are_read_past_a_header_name_that_is_not_text(compression):
    sent = [(None, b"first"), (b"key", None), (None, b"last")]
    data = batch(0, sent, attributes=compression) + batch(3, sent, attributes=compression, header_name=b"\xff" * 4)
    records, after = read(data)
    assert [(record.key, record.value) for record in records] == sent * 2
    assert [(record.offset, record.timestamp) for record in records] == [(n, 1000 + n % 3) for n in range(6)]
    assert after == 6


@pytest.mark.parametrize("position", [0, 3, batches.SIP_RECORDS + 2])
def test_no_record_is_read_twice_if_such_a_header_comes_after_the_first_sip(position):
    count = 2 * batches.SIP_RECORDS
    data = batch(0, [(None, b"v")] * count, header_name=b"\xff" * 4, header_at=count - 5)
    records, _ = read(data, position)
    assert [record.offset for record in records] == list(range(position, count))


def test_a_batch_that_unpacks_to_much_is_read_a_few_records_at_a_time():
    sips = list(batches.unpack(batch(0, [(None, bytes(100_000))] * 100, attributes=4), 0, ()))
    assert [len(sip.records) for sip in sips] == [32, 32, 32, 4, 0]


@pytest.mark.parametrize("compression", [1, 2, 3, 4])
def test_a_batch_over_the_limit_stands_as_one_record_and_the_next_is_read(compression):
    huge = batch(0, [(None, bytes(UNPACKED_BYTES // 2))] * 2, attributes=compression)
    sips = list(batches.unpack(huge + batch(2, [(None, b"next")]), 0, ()))
    assert [(sip.records[0].offset, sip.records[0].value, sip.oversized) for sip in sips if sip.records] == [
        (0, None, True),
        (2, b"next", False),
    ]


def test_a_damaged_batch_is_not_read():
    with pytest.raises(CorruptRecordException):
        read(batch(0, [(None, b"value")]).replace(b"value", b"vague"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([-1, 1, 2]), st.sampled_from([1, 1, 40, "commit", "abort"]))), st.data())
def test_only_committed_records_are_read_from_any_offset(steps, data):
    log, committed, aborted, open_, end = [], [], [], {}, 0
    for producer, step in [*steps, (1, "commit"), (2, "abort")]:
        if isinstance(step, int):
            attributes = TRANSACTIONAL if producer > 0 else 0
            log.append((end + step, batch(end, [(None, b"v")] * step, attributes=attributes, producer=producer)))
            (open_.setdefault(producer, []) if producer > 0 else committed).extend(range(end, end + step))
            end += step
        elif offsets := open_.pop(producer, None):
            log.append((end + 1, batch(end, [(b"", b"")], attributes=CONTROL, producer=producer)))
            end += 1
            committed += offsets if step == "commit" else []
            aborted += [(producer, offsets[0], end)] if step == "abort" else []
    position = data.draw(st.integers(0, end))
    fetched = b"".join(raw for after, raw in log if after > position) + batch(end, [(None, b"cut short")])[:-1]
    records, after = read(
        fetched, position, [(producer, first) for producer, first, last in aborted if last > position]
    )
    assert [record.offset for record in records] == sorted(offset for offset in committed if offset >= position)
    assert after == end


def test_sequence_numbers_wrap_as_the_brokers_do():
    sequencer = batches.Sequencer(7, 0, transactional=False)
    sequencer.stored(2**31 - 1)
    sequencer.stored(3)
    raw, _ = sequencer.build([None], [b"v"], 0)
    assert struct.unpack_from(">i", raw, 53) == (2,)


def test_a_timestamp_follows_a_leap_of_the_clock_only_once_it_has_lasted(monkeypatch):
    clock = {"time": 1000, "monotonic": 5}
    for name in clock:
        monkeypatch.setattr(time, name, lambda name=name: clock[name])
    timestamps = batches.Timestamps()
    clock.update(time=9001, monotonic=6)
    assert timestamps.now() == 1_001_000
    clock.update(time=9100, monotonic=105)
    assert timestamps.now() == 9_100_000
