"""Record batches: building them, and unpacking those of a fetch within a limit."""

import itertools
import mmap
import struct
import time
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import cramjam
import google_crc32c
from aiokafka.codec import snappy_decode
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecord, DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint

from allotd.kafka.records import UNPACKED_BYTES

BATCH_BYTES = 960_000  # under the 1,000,000 that a pool's topics must allow; a single record may be larger
SIP_RECORDS = 512  # unpacked at a time
_SIP_RECORDS_OF_LARGE_BATCH = 32  # each may be 1 MB, however small the fetch was
_LARGE_BATCH_BYTES = 1 << 20

_SEQUENCES = 1 << 31
_PREFIX = struct.Struct(">qi")  # a batch's first offset, and how many bytes follow
_UNCHECKED = struct.Struct(">ibI")  # then its leader's epoch, its format, and the checksum of all the rest
# Its attributes, its last record's index, its first and last times, the producer's id, epoch and sequence, its count.
_CHECKED = struct.Struct(">hiqqqhii")
_MAGIC_AT = 16
_CHECKED_AT = 21
_CODEC_AT = 22
_RECORDS_AT = 61
_TRANSACTIONAL = 0x10
_SNAPPY = 2
_TRACEPARENT_HEADER = b"\x16traceparent"  # its name's length as a varint, and its name
_LEAP_SECONDS = 60
_STREAM_CODECS: dict[int, Any] = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}


class Sequencer:
    """Numbers one producer's batches to one partition, so that the broker stores each once however often it is sent."""

    def __init__(self, producer_id: int, epoch: int, *, transactional: bool) -> None:
        self._producer = int(transactional), producer_id, epoch
        self._next = 0
        self._fallbacks = [0]  # what else the broker may expect, the likeliest last

    def build(
        self, keys: Iterable[bytes | None], values: Iterable[bytes], timestamp: int, size: int = BATCH_BYTES
    ) -> tuple[bytes, int]:
        """A batch of as many of these keys and values as fit, and how many that is."""
        builder = DefaultRecordBatchBuilder(2, 0, *self._producer, self._next, size)
        no_headers: list[Any] = []
        # `append` returns None for the first record that does not fit. With `map`, no Python runs for each record.
        appended = map(builder.append, itertools.count(), repeat(timestamp), keys, values, repeat(no_headers))
        count = sum(itertools.takewhile(bool, map(bool, appended)))
        return bytes(builder.build()), count

    def wrap(self, records: bytes, count: int, timestamp: int) -> bytes:
        """A batch of so many records that are encoded already."""
        is_transactional, producer_id, epoch = self._producer
        attributes = _TRANSACTIONAL if is_transactional else 0
        checked = _CHECKED.pack(attributes, count - 1, timestamp, timestamp, producer_id, epoch, self._next, count)
        unchecked = _UNCHECKED.pack(-1, 2, google_crc32c.extend(google_crc32c.value(checked), records))
        prefix = _PREFIX.pack(0, len(unchecked) + len(checked) + len(records))
        return b"".join([prefix, unchecked, checked, records])

    def stored(self, count: int) -> None:
        self._next = (self._next + count) % _SEQUENCES
        self._fallbacks = [0]  # for a topic that is made again, and gets a transaction's marker before any batch

    def perhaps_stored(self, count: int) -> None:
        """Its numbers are passed over, since the broker would silently drop another batch that had them."""
        self._fallbacks.append(self._next)
        self._next = (self._next + count) % _SEQUENCES

    def fall_back(self) -> bool:
        """After the broker has refused a batch's number. False if there is no other to try."""
        if not self._fallbacks:
            return False
        self._next = self._fallbacks.pop()
        return True


class Timestamps:
    """Records' times, in milliseconds.

    Brokers refuse one from far ahead, so a clock that leaps forward is believed only after a minute.
    """

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()
        self._leapt_at: float | None = None

    def now(self) -> int:
        steady = time.monotonic()
        offset = time.time() - steady
        self._leapt_at = (self._leapt_at or steady) if offset > self._offset + _LEAP_SECONDS else None
        if self._leapt_at is None or steady > self._leapt_at + _LEAP_SECONDS:
            self._offset = offset
        return int((steady + self._offset) * 1000)


class Sip(NamedTuple):
    """A few records, and the offset at which reading goes on after them."""

    records: list[Any]
    next: int
    oversized: bool = False  # its one record stands for a whole batch
    may_be_traced: bool = False  # otherwise none of its records has a `traceparent` header
    batch_bytes: int = 0  # that lie unpacked until the next batch is begun


def unpack(
    data: bytes,
    position: int,
    aborted: Iterable[tuple[int, int]],
    sip_records: int = SIP_RECORDS,
    most_bytes: int = UNPACKED_BYTES,
) -> Iterator[Sip]:
    """The committed records from `position` on. `aborted` has each aborted transaction's producer and first offset."""
    aborting = set()
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    for raw in _split(data):
        if raw[_MAGIC_AT] < 2:
            # A topic in the format before Kafka 0.11, which does not tell how large a batch is when unpacked.
            yield from _sips(MemoryRecords(raw).next_batch(), position, _SIP_RECORDS_OF_LARGE_BATCH)
            continue
        batch = DefaultRecordBatch(raw)
        if batch.crc != google_crc32c.value(raw[_CHECKED_AT:]):
            raise CorruptRecordException(f"the batch at offset {batch.base_offset} is damaged")
        while upcoming and upcoming[-1][1] < batch.next_offset:
            aborting.add(upcoming.pop()[0])
        if batch.is_control_batch:
            aborting.discard(batch.producer_id)
        elif batch.next_offset > position and not (batch.is_transactional and batch.producer_id in aborting):
            plain = _decompressed(raw, batch.compression_type, most_bytes)
            if plain is None:
                stand_in = DefaultRecord(max(position, batch.base_offset), batch.max_timestamp, 0, None, None, [])
                yield Sip([stand_in], batch.next_offset, oversized=True)
            else:
                yield from _sips_of_batch(plain, position, sip_records)
        if batch.next_offset > position:
            yield Sip([], batch.next_offset)


def end_of(data: bytes, position: int) -> int:
    """The offset at which reading goes on after a fetch from `position`. It unpacks no batch."""
    for raw in _split(data):
        offset = _PREFIX.unpack_from(raw)[0]  # in the format before Kafka 0.11 it is the last record's already
        if len(raw) >= _RECORDS_AT and raw[_MAGIC_AT] >= 2:
            offset += _CHECKED.unpack_from(raw, _CHECKED_AT)[1]
        position = max(position, offset + 1)
    return position


def marker_times(data: bytes) -> Iterator[float]:
    """When each transaction in a fetch was ended, in Unix seconds by the broker's clock."""
    batches = map(DefaultRecordBatch, _split(data))
    return (batch.max_timestamp / 1000 for batch in batches if batch.is_control_batch)


def _split(data: bytes) -> Iterator[bytes]:
    """The batches of a fetch, less the last if it is cut short."""
    start = 0
    while start + _PREFIX.size <= len(data):
        end = start + _PREFIX.size + _PREFIX.unpack_from(data, start)[1]
        if end > len(data):
            return
        if end <= start + _MAGIC_AT:
            raise CorruptRecordException("a batch's length is damaged")
        yield data[start:end]
        start = end


def _sips_of_batch(raw: bytes, position: int, sip_records: int) -> Iterator[Sip]:
    """The records of an uncompressed batch, from `position` on."""
    size = sip_records if len(raw) <= _LARGE_BATCH_BYTES else _SIP_RECORDS_OF_LARGE_BATCH
    may_be_traced = _TRACEPARENT_HEADER in raw
    try:
        for sip in _sips(DefaultRecordBatch(raw), position, size):
            position = sip.next
            yield Sip(sip.records, position, False, may_be_traced, len(raw))
    except UnicodeDecodeError:
        # A broker takes a header whose name is not UTF-8, and aiokafka cannot read past one.
        for sip in _sips(_without_headers(raw), position, size):
            yield sip._replace(batch_bytes=len(raw))


def _sips(records: Iterable[Any], position: int, size: int) -> Iterator[Sip]:
    records = itertools.chain(records)  # aiokafka lets `iter` be called on a batch only once
    while sip := list(itertools.islice(records, size)):
        if sip[0].offset < position:
            sip = [record for record in sip if record.offset >= position]
        if sip:
            yield Sip(sip, sip[-1].offset + 1)


def _decompressed(raw: bytes, codec: int, most_bytes: int) -> bytes | None:
    """The same batch with no compression, or None if that would be over the limit."""
    if not codec:
        return raw
    header = bytearray(raw[:_RECORDS_AT])
    packed = memoryview(raw)[_RECORDS_AT:]
    header[_CODEC_AT] ^= codec
    if codec == _SNAPPY:
        body = snappy_decode(packed)  # it cannot shrink anything more than 22 times
        return b"".join([header, body]) if len(body) <= most_bytes else None
    # Only the pages that are written take memory.
    with mmap.mmap(-1, most_bytes) as room:
        try:
            size = _STREAM_CODECS[codec].decompress_into(packed, room)
        except cramjam.DecompressionError:
            return None  # the broker has unpacked it before, and its checksum is right
        return bytes(header) + room[:size]


def _without_headers(raw: bytes) -> Iterator[Any]:
    batch = DefaultRecordBatch(raw)
    data = bytearray(raw)
    end = _RECORDS_AT

    def field(at: int) -> tuple[bytes | None, int]:
        size, at = decode_varint(data, at)
        return (raw[at : at + size], at + size) if size >= 0 else (None, at)

    while end < len(data):
        size, at = decode_varint(data, end)
        end = at + size
        delay, at = decode_varint(data, at + 1)
        index, at = decode_varint(data, at)
        key, at = field(at)
        timestamp = batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + delay
        yield DefaultRecord(batch.base_offset + index, timestamp, batch.timestamp_type, key, field(at)[0], [])
