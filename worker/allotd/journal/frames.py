"""How a journal entry or a snapshot's part becomes records: compressed, cut into chunks, and checked when read."""

import struct
import zlib
from typing import NamedTuple

import cramjam
import msgspec

from allotd.journal.entries import AnyEntry
from allotd.state.changes import FORMAT as FORMAT

CHUNK_BYTES = 900_000

# A record's `catalogue` is the journal offset from which the newest catalogue is the next entry, or one of these.
NO_CATALOGUE = -1
NOT_STATED = -2

_MAGIC = b"allotd"
_HEADER = struct.Struct(">6sHIIIq")
_ZSTD_LEVEL = 1

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(AnyEntry).decode


class DamagedError(Exception):
    """Records are not as they were written."""


class NewerFormatError(Exception):
    """A later release wrote this."""


class ChunkHeader(NamedTuple):
    magic: bytes
    format: int
    chunk: int  # from 0
    chunks: int
    checksum: int  # of all the chunks together
    catalogue: int


def cut(payload: bytes, catalogue: int = NOT_STATED, chunk_bytes: int = CHUNK_BYTES) -> list[bytes]:
    packed = bytes(cramjam.zstd.compress(payload, level=_ZSTD_LEVEL))
    starts = range(0, len(packed), chunk_bytes)
    checksum = zlib.crc32(packed)
    return [
        _HEADER.pack(_MAGIC, FORMAT, chunk, len(starts), checksum, catalogue) + packed[start : start + chunk_bytes]
        for chunk, start in enumerate(starts)
    ]


def header_of(record: bytes) -> ChunkHeader | None:
    """None for a record that allotd did not write. One sent here by mistake must not end the pool."""
    if len(record) < _HEADER.size or not record.startswith(_MAGIC):
        return None
    header = ChunkHeader(*_HEADER.unpack_from(record))
    if header.format > FORMAT:
        raise NewerFormatError(f"format {header.format}, and this release reads up to {FORMAT}")
    return header


class Joiner:
    """Puts chunks together again. They were committed together, so a missing one is damage."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def add(self, record: bytes) -> bytes | None:
        """The payload, if this is its last chunk."""
        header = header_of(record)
        if header is None:
            return None
        if header.chunk != len(self._chunks):
            raise DamagedError(f"chunk {header.chunk} where chunk {len(self._chunks)} should be")
        self._chunks.append(record[_HEADER.size :])
        if len(self._chunks) < header.chunks:
            return None
        packed = b"".join(self._chunks)
        self._chunks.clear()
        if zlib.crc32(packed) != header.checksum:
            raise DamagedError("a wrong checksum")
        return bytes(cramjam.zstd.decompress(packed))


def encode_entry(entry: AnyEntry) -> bytes:
    return _encode(entry)


def decode_entry(payload: bytes) -> AnyEntry:
    """Raises `msgspec.ValidationError` for a kind of entry or change that only a later release knows."""
    entry: AnyEntry = _decode(payload)
    return entry
