import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.journal import frames
from allotd.journal.entries import Beat

PAYLOAD = bytes(range(256))


def joined(records):
    joiner = frames.Joiner()
    return [payload for record in records if (payload := joiner.add(record)) is not None]


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.binary(max_size=300), max_size=4), st.integers(1, 100))
def test_payloads_come_back_whole_however_they_are_cut(payloads, chunk_bytes):
    assert joined(chunk for payload in payloads for chunk in frames.cut(payload, chunk_bytes=chunk_bytes)) == payloads


def test_a_payload_is_compressed_and_each_chunk_says_where_the_catalogue_is():
    chunks = frames.cut(PAYLOAD * 10_000, catalogue=7, chunk_bytes=100)
    assert 1 < len(chunks) < 20
    assert {frames.header_of(chunk).catalogue for chunk in chunks} == {7}


def test_nothing_comes_of_a_payload_that_is_not_whole():
    first, second, third = frames.cut(PAYLOAD, chunk_bytes=100)
    assert joined([first, second]) == []
    for records in ([first, third], [second, third], [first, first], [first, second, third[:-1]]):
        with pytest.raises(frames.DamagedError):
            joined(records)


def test_records_of_others_are_passed_over():
    first, second, third = frames.cut(PAYLOAD, chunk_bytes=100)
    assert joined([b"", first, b"allotd", second, b'{"type":"task.submit","id":"misdirected"}', third]) == [PAYLOAD]


def test_a_later_format_or_kind_of_entry_is_refused_and_a_later_field_is_not():
    (record,) = frames.cut(PAYLOAD)
    with pytest.raises(frames.NewerFormatError):
        joined([record[:6] + (frames.FORMAT + 1).to_bytes(2) + record[8:]])
    with pytest.raises(msgspec.ValidationError):
        frames.decode_entry(msgspec.msgpack.encode(["not yet invented", 1.0]))
    assert frames.decode_entry(msgspec.msgpack.encode(["beat", 1.0, 2.0, "more"])) == Beat(1.0, 2.0)
