import subprocess
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from allotd.kubernetes.log_cursor import FULL_FILE_BYTES, LogCursor
from allotd.kubernetes.log_start import StartMark, StartTiming, is_for_a_shell, with_mark
from tests.pods.test_log_cursor import line

STARTED = datetime.fromisoformat("2030-01-01T00:00:00Z").timestamp()
COMMAND = ["sh", "-c", 'printf "%s|%s" "$0" "$1"; exit 3', "name", "a b"]
MARK = subprocess.run(with_mark(["sh", "-c", ":"]), capture_output=True, check=True).stdout


def test_a_marked_command_is_the_same_command():
    done = subprocess.run(with_mark(COMMAND), capture_output=True)
    assert (done.returncode, done.stdout) == (3, MARK + b"name|a b")


@pytest.mark.parametrize("words", [[], ["-c", "x", "y"], ["python", "-c", "x"], ["sh", "script", "-c"], ["sh", "-c"]])
def test_only_a_shells_command_is_marked(words):
    assert is_for_a_shell(COMMAND) and not is_for_a_shell(words)


@given(st.sampled_from([b"", b"banner\n", b"allotd: the"]), st.sampled_from([b"", MARK]), st.integers(1, 40))
def test_the_first_mark_is_taken_out_wherever_reads_divide_it(before, mark, size):
    after = mark and b"a\n" + MARK
    printed, start = before + mark + after, StartMark()
    kept = [start.apply(printed[at : at + size]) for at in range(0, len(printed), size)]
    assert (b"".join(kept) + start.rest(), start.was_seen) == (before + after, bool(mark))


@pytest.mark.parametrize(
    ("empty_reads", "read_at", "log", "finished", "is_trusted"),
    [
        ([], 1, line(300, b"followed\n"), 40, True),
        ([(1, 20)], 21, line(300, b"followed again\n"), 40, True),
        ([], 50, line(10, b"at once\n"), 40, True),
        ([], 50, b"", 1, True),
        ([(1, 20)], 50, b"", 20, True),
        ([], 50, line(30, b"unseen\n"), 40, False),
        ([], 50, b"", 40, False),
        ([(10, 20)], 21, line(300, b"followed too late\n"), 40, False),
        ([(1, 10)], 21, line(150, b"between reads\n"), 40, False),
        ([], 1, line(5, b"x" * FULL_FILE_BYTES), 40, False),
    ],
    ids=lambda value: None if isinstance(value, int) else "",
)
def test_a_log_with_no_mark_is_trusted_if_no_file_had_time_to_go(empty_reads, read_at, log, finished, is_trusted):
    timing, cursor = StartTiming(STARTED, None), LogCursor()
    for span in empty_reads:
        with timing.reading(iter([STARTED + seconds for seconds in span]).__next__):
            pass
    with timing.reading(lambda: STARTED + read_at):
        for _ in cursor.feed(log):
            timing.note_lines(cursor)
    assert timing.is_trusted(cursor, STARTED + finished) == is_trusted


@pytest.mark.parametrize("tenths", [300, 400])
def test_a_later_copy_trusts_the_first_line_that_was_vouched_for(tenths):
    timing, cursor = StartTiming(STARTED, line(300, b"").decode().strip()), LogCursor()
    list(cursor.feed(line(tenths, b"first\n")))
    assert timing.is_trusted(cursor, STARTED + 50) == (tenths == 300)
