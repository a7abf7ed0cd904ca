"""Lays out many Kafka records at once, as https://kafka.apache.org/documentation/#record describes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.compiler import inlined, lean_kernel

Bytes = NDArray[np.uint8]

MOST_FRAMING_BYTES = 40  # of a record, besides its key, its value and its traceparent
_NO_KEY = -1  # as its length
_TRACEPARENT = tuple(b"traceparent")


class Lines(NamedTuple):
    """Text in which a line break ends each line."""

    text: Bytes
    starts: NDArray[np.int64]  # of each line, and then the length of the text


@lean_kernel
def write_records(
    keys: Lines, key_end: int, values: Lines, traceparents: Lines, chosen: NDArray[np.int64], out: Bytes
) -> tuple[int, int]:
    """Write a record for each chosen line until `out` has no room for the next.

    A key is its line up to the first byte `key_end`. An empty line means no key, or no header.
    Returns the number of records, and their bytes.
    """
    at = 0
    for index in range(len(chosen)):
        whole_key = _line(keys, chosen[index])
        key = _up_to(whole_key, key_end)
        value = _line(values, chosen[index])
        traceparent = _line(traceparents, chosen[index])
        key_length = len(key) if len(whole_key) else _NO_KEY
        # The attributes, the time since the batch's own and the number of headers are one byte each.
        size = 3 + _varint_size(index) + _varint_size(key_length) + len(key) + _varint_size(len(value)) + len(value)
        if len(traceparent):
            size += 1 + len(_TRACEPARENT) + _varint_size(len(traceparent)) + len(traceparent)
        if at + _varint_size(size) + size > len(out):
            return index, at
        at = _write_varint(out, at, size)
        at = _write_varint(out, at, 0)  # attributes
        at = _write_varint(out, at, 0)  # time
        at = _write_varint(out, at, index)
        at = _write_varint(out, at, key_length)
        at = _write_bytes(out, at, key)
        at = _write_varint(out, at, len(value))
        at = _write_bytes(out, at, value)
        at = _write_headers(out, at, traceparent)
    return len(chosen), at


@inlined
def _write_headers(out: Bytes, at: int, traceparent: Bytes) -> int:
    if not len(traceparent):
        return _write_varint(out, at, 0)
    at = _write_varint(out, at, 1)
    at = _write_varint(out, at, len(_TRACEPARENT))
    for character in _TRACEPARENT:
        out[at] = character
        at += 1
    at = _write_varint(out, at, len(traceparent))
    return _write_bytes(out, at, traceparent)


@inlined
def _up_to(text: Bytes, end: int) -> Bytes:
    length = 0
    while length < len(text) and text[length] != end:
        length += 1
    return text[:length]


@inlined
def _line(lines: Lines, index: int) -> Bytes:
    return lines.text[lines.starts[index] : lines.starts[index + 1] - 1]


@inlined
def _zigzag(number: int) -> int:
    return 2 * number if number >= 0 else -2 * number - 1


@inlined
def _varint_size(number: int) -> int:
    rest = _zigzag(number)
    size = 1
    while rest >= 0x80:
        rest >>= 7
        size += 1
    return size


@inlined
def _write_varint(out: Bytes, at: int, number: int) -> int:
    """Seven bits to a byte, the lowest first. Returns where it ends."""
    rest = _zigzag(number)
    while rest >= 0x80:
        out[at] = rest & 0x7F | 0x80
        rest >>= 7
        at += 1
    out[at] = rest
    return at + 1


@inlined
def _write_bytes(out: Bytes, at: int, data: Bytes) -> int:
    target = out[at : at + len(data)]
    for index in range(len(data)):  # Numba makes a quicker copy of this than of a slice assignment
        target[index] = data[index]
    return at + len(data)
