"""What `submit --wait` and `logs` make of the output topic's records, with no broker."""

import asyncio
import copy
import os
import pty
import sys
import time
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.cli.common import output_printer, task_output
from allotd.cli.common.console import Console
from allotd.cli.common.output_printer import OutputPrinter, harmless
from allotd.cli.common.task_output import OutputFollower
from allotd.kafka.records import Records
from allotd.messages.events import JobAssigned, JobReleased, TaskAssigned, TaskReleased
from allotd.messages.output import OutputPiece

seeded = settings(derandomize=True, deadline=None, database=None)


def piece(data=b"", attempt=1, at=0, id="t", outcome=None, host="h", **fields):
    job = id.partition("/")[0] if "/" in id else None
    grace = None if at else 0
    made = OutputPiece(id, attempt, host, at, job=job, grace=grace, end=bool(outcome), outcome=outcome, **fields)
    made.set_printed(data)
    return made


def released(*fields):
    """Records as agents of release 0.2 wrote them."""
    return [{"id": "t", "attempt": 1, "host": "h"} | each for each in ({"grace": 30}, *fields, {"end": True})]


class Topic:
    """A partition that gives one record at a time. When the work ends, it has only those that came `at_first`."""

    partition = 0

    def __init__(self, records, start, at_first):
        self._values = [msgspec.json.encode(record) for record in records]
        self.start = self.position = start
        self.end = start + (len(records) if at_first is None else at_first)

    async def count_partitions(self):
        return 1

    def seek(self, offset):
        self.position = offset

    async def latest(self):
        return self.end

    async def poll(self, _):
        await asyncio.sleep(0)
        at = self.position - self.start
        values = self._values[at : at + 1]
        self.position += len(values)
        return Records(0, [self.position - 1], values, [0], self.position, keys=[b"t"] * len(values))


class Pool:
    """Work `t`, which has just ended, and a client that knows its tasks."""

    id = "t"
    state = "ended"
    had_past = False
    connection = SimpleNamespace(tenant=None)
    clock_behind = 0  # the worker's, in seconds
    result: object = {"exit": 0}

    def __init__(self, reason, attempts, ranks):
        self._reason, self._attempts, self._ranks = reason, attempts, ranks
        self.latest = TaskReleased(1, 1, time.time() - self.clock_behind, "t", reason, host="h", result=self.result)

    async def outcome(self):
        return JobReleased(1, 1, time.time(), "t", self._reason) if self._ranks else self.latest

    async def placed(self):
        if self._ranks:
            return JobAssigned(1, 1, 0, "t", "g", {"rank": ["h"] * self._ranks})
        return TaskAssigned(1, 1, 0, "t", "g", "h", self._attempts, {})

    async def get(self, _):
        task = copy.copy(self)
        task._ranks = 0
        return task


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Follows these records with standard output redirected as a shell would."""
    monkeypatch.setattr(task_output, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(task_output, "_EXACT_PATIENCE_SECONDS", 0.2)

    async def run(records, redirect=">", *, logs=False, start=0, at_first=None, reason="FINISHED", attempts=1, ranks=0):
        out, err = tmp_path / "out", tmp_path / "err"
        out.unlink(missing_ok=True)
        with (
            out.open("a" if redirect == ">>" else "w") as stdout,
            err.open("w") as stderr,
            monkeypatch.context() as patch,
        ):
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "stderr", stdout if redirect == "> 2>&1" else stderr)
            topic = Topic(records, start, at_first)
            follower = OutputFollower(topic, OutputPrinter("t", Console(raw=logs, as_the_command=not logs)))
            follower.rewind()
            pool = Pool(reason, attempts, ranks)
            await follower.show_to_the_end(pool, pool)
            is_whole = follower.report(every_attempt=logs)
        return SimpleNamespace(whole=is_whole, out=out.read_bytes(), err=err.read_text())

    return run


OTHER_WORK = [piece(id="other")] * 10

RETRY = [
    piece(b"first, and longer\r\n"),
    piece(b"\xe9\0", attempt=2),
    piece(b"oops\n", at=19, stream="stderr"),
    piece(b"late\n", at=24, outcome="failed"),
    piece(b"\r\n", attempt=2, at=2, outcome="succeeded"),
]


@pytest.mark.parametrize("at_first", [0, 2, 5])
async def test_a_fresh_file_ends_with_the_last_attempt_however_late_that_comes(follow, at_first):
    for redirect in (">", "> 2>&1"):
        done = await follow(RETRY, redirect, at_first=at_first)
        assert (done.whole, done.out) == (True, b"\xe9\0\r\n")


async def test_an_appended_file_and_the_raw_log_get_each_attempt_in_turn(follow):
    for done in (await follow(RETRY, ">>"), await follow(RETRY, logs=True)):
        assert (done.whole, done.out) == (True, b"first, and longer\r\nlate\n\xe9\0\r\n")
        assert done.err.startswith("oops\nallotd: attempt 2 of t, on h\nallotd: its output follows")


def test_a_file_that_another_program_writes_to_as_well_is_not_emptied(tmp_path, monkeypatch):
    with (tmp_path / "out").open("w") as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        console = Console(raw=False, as_the_command=True)
        console.write("stdout", "mine\n")
        os.write(stdout.fileno(), b"theirs\n")
        assert not console.start_over()
    assert (tmp_path / "out").read_text() == "mine\ntheirs\n"


async def test_an_attempt_whose_host_was_lost_holds_the_next_back_only_for_a_while(follow, monkeypatch):
    monkeypatch.setattr(output_printer, "_HOLD_SECONDS", 0)
    records = [piece(b"lost\n", host="gone"), piece(b"again\n", attempt=2, outcome="succeeded")]
    done = await follow(records, ">>")
    assert (done.whole, done.out) == (True, b"lost\nagain\n") and "more than gone has sent" in done.err
    assert not (await follow(records, logs=True)).whole
    assert not (await follow([piece(b"lost\n", outcome="lost"), records[1]], logs=True)).whole

    records.insert(2, piece(b"back\n", at=5, host="gone", outcome="failed"))
    records[1:2] = [piece(b"ag", attempt=2)]
    records.append(piece(b"ain\n", attempt=2, at=2, outcome="succeeded"))
    done = await follow(records, at_first=2)
    assert (done.whole, done.out) == (True, b"again\n")
    done = await follow(records, ">>", at_first=2)
    assert (done.whole, done.out) == (False, b"lost\nagain\n")


async def test_a_success_that_stands_in_for_a_later_attempt_keeps_its_output(follow):
    done = await follow([piece(b"a"), piece(attempt=2, outcome="skipped"), piece(b"b", at=1, outcome="succeeded")])
    assert (done.whole, done.out, done.err) == (True, b"ab", "")
    done = await follow([piece(b"a", host="other", outcome="succeeded"), piece(attempt=2, outcome="skipped")])
    assert (done.whole, done.out, done.err) == (True, b"a", "")


async def test_a_restarted_gangs_file_has_only_the_lines_of_its_last_attempt(follow):
    first, second = "t/rank/0", "t/rank/1"
    records = [
        piece(b"old\n", id=first, outcome="failed"),
        piece(b"old\nhalf", id=second),
        piece(b"new\r\n\xff", id=first, attempt=2, outcome="succeeded"),
        piece(b" more\n", id=second, at=8, outcome="failed"),
        piece(b"new\n", id=second, attempt=2, outcome="succeeded"),
    ]
    done = await follow(records, ranks=2, at_first=4)
    assert (done.whole, done.out) == (True, b"[rank/0] new\r\n[rank/0] \xff\n[rank/1] new\n")
    done = await follow(records, ranks=3)
    assert not done.whole and "t/rank/2 is not in Kafka" in done.err


async def test_what_a_restarted_agent_sends_again_is_shown_once(follow):
    records = [piece(b"\xe9\xc3\xa9"), piece(b"\xe9\xc3\xa9\xff"), piece(b"\xffz", at=2, outcome="succeeded")]
    done = await follow([*records, *records])
    assert (done.whole, done.out) == (True, b"\xe9\xc3\xa9\xffz")


@pytest.mark.parametrize(
    ("records", "why"),
    [
        ([], "it has expired"),
        ([piece(b"end", at=9, outcome="succeeded")], "start of its output"),
        ([piece(at=9, outcome="succeeded")], "start of its output"),
        ([piece(b"start")], "has not sent the last"),
        ([piece(b"a", outcome="failed")], "has not sent the last"),
        ([piece(b"a", host="other", outcome="succeeded")], "has not sent the last"),
        ([piece(b"a"), piece(b"c", at=3, outcome="succeeded")], "2 characters"),
        ([piece(b"a", outcome="succeeded", missing="the disk was full")], "the disk was full"),
        ([piece(b"b", attempt=2, outcome="succeeded")], "before attempt 2"),
        (released({"text": "\ufffd"}), "too old"),
        (released({"stream": "stderr", "text": "\n[allotd: 1,234 bytes of output were left out here]\n"}), "1,234"),
        (released({"text": "a"})[-1:], "start of its output"),
    ],
)
async def test_output_that_is_not_whole_is_never_taken_for_it(follow, records, why):
    for done in (await follow(records, ">>", start=7), await follow(records, logs=True, start=7)):
        assert not done.whole and why in done.err


@pytest.mark.parametrize(
    ("records", "printed"),
    [
        ([piece(outcome="succeeded")], b""),
        ([piece("\ufffd".encode(), outcome="succeeded")], "\ufffd".encode()),
        (released(), b""),
        (released({"text": "é\r\n"}, {"at": 3, "text": "\0"}), "é\r\n\0".encode()),
    ],
)
async def test_whole_output_is_known_for_whole(follow, records, printed):
    done = await follow(records, start=7)
    assert (done.whole, done.out, done.err) == (True, printed, "")


async def test_the_last_words_of_cancelled_work_are_waited_for(follow):
    records = [piece(b"a", outcome="failed"), piece(b"bye", attempt=2, outcome="failed")]
    assert (await follow(records, reason="CANCELLED", attempts=2, at_first=1)).out == b"bye"


async def test_the_last_attempt_of_a_gang_that_did_not_finish_is_waited_for(follow):
    rank = "t/rank/0"
    records = [piece(b"old\n", id=rank, outcome="failed"), piece(b"why\n", id=rank, attempt=2, outcome="failed")]
    gang = {"reason": "CANCELLED", "attempts": 2, "ranks": 1}
    done = await follow([records[0], *OTHER_WORK, records[1]], at_first=1, **gang)
    assert (done.whole, done.out) == (True, b"[rank/0] why\n")
    assert not (await follow(records[:1], logs=True, **gang)).whole


async def test_output_is_waited_for_although_this_machines_clock_is_ahead(follow, monkeypatch):
    monkeypatch.setattr(Pool, "clock_behind", 60)
    done = await follow([*OTHER_WORK, piece(b"a", outcome="succeeded")], at_first=0)
    assert (done.whole, done.out) == (True, b"a")


@pytest.mark.parametrize("result", [None, {"exit": 0, "rows": 7}])
async def test_no_output_is_expected_of_an_executor_that_is_no_agent(follow, monkeypatch, result):
    assert not (await follow([])).whole
    monkeypatch.setattr(Pool, "result", result)
    for done in (await follow([]), await follow([], ranks=2)):
        assert (done.whole, done.err) == (True, "")
    assert not (await follow([piece(b"start")])).whole
    assert not (await follow([], logs=True, start=7)).whole


def test_a_terminal_gets_safe_text_while_a_file_gets_the_bytes(tmp_path, monkeypatch):
    danger = b"\x1b]0;x\x07\xff\r\n"
    for on_terminal, in_file in (("stdout", "stderr"), ("stderr", "stdout")):
        screen, terminal = pty.openpty()
        with open(screen, "rb", 0) as shown, open(terminal, "w") as typed, (tmp_path / "file").open("w") as file:
            monkeypatch.setattr(sys, on_terminal, typed)
            monkeypatch.setattr(sys, in_file, file)
            printer = OutputPrinter("t", Console(raw=False, as_the_command=True))
            printer.show(piece(danger))
            printer.show(piece(danger, at=len(danger), stream="stderr"))
            assert shown.readline().decode() == "\\u001b]0;x\\u0007\ufffd\r\n"
    assert (tmp_path / "file").read_bytes() == danger


def test_a_record_has_text_unless_it_is_binary_and_exact_bytes_only_if_they_differ():
    printed = ["é\0".encode(), b"\xe2\x82!", b"\xff\0"]
    forms = [("é\0", None), ("\ufffd\ufffd!", b"\xe2\x82!"), ("", b"\xff\0")]
    assert [(piece(data).text, piece(data).data) for data in printed] == forms


def test_lines_that_span_pieces_are_joined(capfd):
    printer = OutputPrinter("t", Console(raw=False))
    for at, text in [(0, b"one\r"), (0, b"one\r\ntwo\rthr"), (12, b"ee")]:
        printer.show(piece(text, at=at))
    printer.flush()
    assert capfd.readouterr().out == "one\ntwo\nthree"


@seeded
@given(st.text(st.sampled_from("\x1b[]0;31m\x07\x9b\x08\r\u202eé\t\udc9b")))
def test_nothing_that_a_terminal_obeys_is_shown(line):
    assert harmless(line).replace("\t", "").isprintable()


async def test_what_a_restarted_executor_cannot_tell_does_not_undo_a_success(follow):
    records = [piece(b"a", outcome="succeeded"), piece(at=1, missing="its log has gone"), piece(at=1, outcome="failed")]
    done = await follow(records, logs=True)
    assert (done.whole, done.out, done.err) == (True, b"a", "")
