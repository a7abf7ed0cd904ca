import pytest
from hypothesis import given
from hypothesis import strategies as st

from allotd.kubernetes.log_cursor import LogCursor, NotALogError


def line(tenths, text):
    return b"2030-01-01T00:00:%02d.%d00000000Z %s" % (*divmod(tenths, 10), text)


def answer(lines, since):
    """As a kubelet gives it."""
    return b"".join(each for each in lines if since is None or each[:19].decode() >= since[:19])


@given(
    st.lists(st.tuples(st.integers(0, 7), st.sampled_from([b"", b"a b", b"\xff\0", line(5, b"stamped")])), max_size=12),
    st.lists(st.integers(0, 400), max_size=4),
    st.integers(1, 90),
    st.booleans(),
)
def test_every_byte_comes_once_wherever_connections_break(printed, breaks, chunk_size, ends_in_newline):
    lines, now = [], 0
    for pause, text in printed:  # with no pause, two lines have the same time
        lines.append(line(now := now + pause, text + b"\n"))
    lines += [] if ends_in_newline else [line(now, b"tail")]
    cursor, taken = LogCursor(), []
    for length in [*breaks, None]:
        data = answer(lines, cursor.since)[:length]
        cursor.begin()
        for start in range(0, len(data), chunk_size):
            taken += cursor.feed(data[start : start + chunk_size])
    cursor.end()
    assert b"".join(taken) == b"".join(each.partition(b" ")[2] for each in lines)


def test_a_place_that_the_log_no_longer_has_is_a_gap():
    cursor = LogCursor()
    assert list(cursor.feed(line(1, b"old\n"))) == [b"old\n"]
    cursor.begin()
    assert list(cursor.feed(line(25, b"new\n"))) == [None, b"new\n"]
    assert (cursor.first_stamp, cursor.since) == ("2030-01-01T00:00:00.100000000Z", "2030-01-01T00:00:02Z")


@pytest.mark.parametrize("error", [b"short", b"unable to retrieve container logs for containerd://4787bb02345c"])
def test_the_kubelets_error_is_not_taken_for_output(error):
    cursor = LogCursor()
    with pytest.raises(NotALogError, match=error.decode()):
        assert list(cursor.feed(error)) == []
        cursor.end()
