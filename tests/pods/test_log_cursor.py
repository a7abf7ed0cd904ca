import pytest
from hypothesis import given
from hypothesis import strategies as st

from allotd.kubernetes.log_cursor import FULL_FILE_BYTES, LogCursor, NotALogError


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


def test_a_new_file_that_begins_in_the_same_second_is_not_taken_for_an_empty_answer():
    cursor = LogCursor()
    list(cursor.feed(line(1, b"old\n")))
    cursor.begin()
    assert list(cursor.feed(line(5, b"new\n"))) == []
    assert cursor.is_seeking and cursor.has_passed_over


@pytest.mark.parametrize(
    ("size", "pause", "follows", "is_in_doubt"),
    [
        (FULL_FILE_BYTES, 100, True, True),
        (FULL_FILE_BYTES, 80, True, False),
        (FULL_FILE_BYTES, 100, False, False),
        (1000, 200, True, False),
    ],
)
def test_a_pause_after_a_full_file_may_hide_another(size, pause, follows, is_in_doubt):
    cursor = LogCursor()
    cursor.begin(follows=follows)
    list(cursor.feed(line(0, b"x" * size + b"\n")))
    taken = list(cursor.feed(line(1, b"a\n") + line(1 + pause, b"b\n") + line(1 + 2 * pause, b"c\n")))
    assert taken == ([b"a\n", None, b"b\nc\n"] if is_in_doubt else [b"a\nb\nc\n"])


@pytest.mark.parametrize("error", [b"short", b"unable to retrieve container logs for containerd://4787bb02345c"])
def test_the_kubelets_error_is_not_taken_for_output(error):
    cursor = LogCursor()
    with pytest.raises(NotALogError, match=error.decode()):
        assert list(cursor.feed(error)) == []
        cursor.end()
