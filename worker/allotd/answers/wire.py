"""How a question and its replies travel through Kafka.

A question is JSON, since a tenant's shares a topic with its tasks. A reply is MessagePack, with the question's id as
its key. An answer may be larger than a record, so its JSON is compressed and cut into parts.
"""

import zlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

QUESTION_BYTES = 1_000_000
ANSWER_BYTES = 16 << 20  # compressed
MOST_ROWS = 100_000  # that a worker lists in one answer
REMINDER_SECONDS = 2.0  # between a worker's signs of life to those who wait
LONGEST_WAIT_SECONDS = 120.0
_PART_BYTES = 900_000


class Envelope(Struct, tag_field="type", tag="question"):
    id: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
    body: msgspec.Raw = msgspec.Raw(b"null")  # the question, which is read only when its turn has come


class Received(Struct, tag="received"):
    """It has no key. These questions wait for their turn, or are being answered."""

    ids: list[str]


class Part(Struct, tag="part"):
    answer: str  # a question that was sent again may be answered twice, and the parts must not be mixed
    index: int
    count: int
    data: bytes


class Refused(Struct, tag="refused"):
    reason: str
    message: str


class Behind(Struct, tag="behind"):
    """It has no key. It tells all who wait that a worker leads, and why it has not read a tenant's topic to the end."""

    cause: str
    is_stuck: bool  # waiting will not help


Reply = Received | Part | Refused | Behind

encode_reply = msgspec.msgpack.encode
decode_reply = msgspec.msgpack.Decoder(Reply).decode


def pack(answer: object) -> bytes:
    return zlib.compress(msgspec.json.encode(answer), level=1)


def cut(packed: bytes, name: str) -> list[Part]:
    starts = range(0, len(packed), _PART_BYTES)
    return [Part(name, index, len(starts), packed[start : start + _PART_BYTES]) for index, start in enumerate(starts)]


def joined(parts: list[Part]) -> bytes:
    """The JSON of an answer."""
    return zlib.decompress(b"".join(part.data for part in parts))
