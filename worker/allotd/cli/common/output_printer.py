"""Turns the pieces of the `output` topic back into what a task or a job printed, and notices what is missing.

Pieces may be repeated, and those of two attempts may overlap, since each host sends at its own pace. A task's attempts
are shown one after another all the same: a later one is held back until the one before it has ended.
"""

import re
import time
from dataclasses import dataclass, field

from allotd.cli.common.console import Console
from allotd.messages.checks import printable
from allotd.messages.output import REPLACEMENT, Outcome, OutputPiece, Stream, as_unicode

# Colours and cursor movements are dropped. Whatever else a terminal would act on is spelt out.
_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LINE_END = re.compile(r"\r*\n|\r+(?=[^\r\n])")
_LONGEST_LINE = 1 << 20
# The end of an attempt whose host was lost never comes, so the next is held back only within these bounds.
_HOLD_SECONDS = 10
_HOLD_BYTES = 64 << 20
# An agent from before `missing` says it only in words.
_LEFT_OUT_IN_WORDS = re.compile(r"\n\[allotd: ([0-9,]+ bytes of output were left out here)\]\n")
_EXPIRED = "the start of its output is no longer in Kafka"


def harmless(line: str) -> str:
    return _CONTROL.sub(lambda found: printable(found[0]), _STYLE.sub("", as_unicode(line)))


@dataclass
class ShownAttempt:
    number: int
    host: str
    grace: float
    shown: int = 0  # characters
    ended: bool = False
    outcome: Outcome | None = None
    flaw: str | None = None  # the first reason why what was shown is not what it printed
    partial: dict[Stream, str] = field(default_factory=dict)  # a line that has not ended yet


@dataclass
class ShownTask:
    id: str
    prefix: str
    attempts: dict[int, ShownAttempt] = field(default_factory=dict)
    latest: ShownAttempt | None = None
    over: set[int] = field(default_factory=set)  # the attempts that have ended, or were never run
    skipped_on: set[str] = field(default_factory=set)  # the hosts of those that were never run
    held: dict[int, list[OutputPiece]] = field(default_factory=dict)  # by attempt
    held_size: int = 0  # in bytes, roughly
    hold_until: float = 0


class OutputPrinter:
    """Each stream goes to the same one here. A job's lines begin with their task's name."""

    def __init__(self, id: str, console: Console) -> None:
        self.id, self.console = id, console
        self.tasks: dict[str, ShownTask] = {}
        self._holding: set[str] = set()
        self._newest = 0  # the highest attempt so far; a gang's tasks restart together, and so share the number
        self._first_kept = 0  # the output of the attempts before this one was taken out of standard output again

    def show(self, piece: OutputPiece) -> None:
        task = self._task(piece.id)
        is_later_attempt = task.latest is None or piece.attempt > task.latest.number
        if not is_later_attempt or piece.attempt not in task.held:
            task.hold_until = time.monotonic() + _HOLD_SECONDS
        if piece.outcome == "skipped":
            task.over.add(piece.attempt)
            task.skipped_on.add(piece.host)
        elif is_later_attempt:
            task.held.setdefault(piece.attempt, []).append(piece)
            task.held_size += len(piece.data or piece.text)
            self._holding.add(task.id)
        else:
            self._print(task, piece)
        while task.held and (_next_has_its_turn(task) or task.held_size > _HOLD_BYTES):
            self._release_next(task)

    @property
    def is_holding_back(self) -> bool:
        return bool(self._holding)

    def release_overdue(self) -> None:
        """Stop waiting for attempts that have gone silent. Call it only when nothing is left to read."""
        for id in sorted(self._holding):
            if time.monotonic() > self.tasks[id].hold_until:
                self._release_next(self.tasks[id])

    def flush(self) -> None:
        """Show all that is held back, since nothing more will come."""
        for task in self.tasks.values():
            while task.held:
                self._release_next(task)
            for attempt in task.attempts.values():
                self._end_lines(task, attempt)

    def kept_attempts(self, task: ShownTask) -> list[ShownAttempt]:
        """Those that standard output is meant to have."""
        return [each for each in task.attempts.values() if each.number >= self._first_kept or each is task.latest]

    @property
    def has_started_over(self) -> bool:
        return self._first_kept > 0

    def _task(self, id: str) -> ShownTask:
        if id not in self.tasks:
            name = printable(id.removeprefix(f"{self.id}/"))
            self.tasks[id] = ShownTask(id, prefix="" if id == self.id else f"[{name}] ")
        return self.tasks[id]

    def _release_next(self, task: ShownTask) -> None:
        pieces = task.held.pop(min(task.held))
        task.held_size -= sum(len(piece.data or piece.text) for piece in pieces)
        if not task.held:
            self._holding.remove(task.id)
        self._begin(task, pieces[0])
        for piece in pieces:
            self._print(task, piece)

    def _begin(self, task: ShownTask, first: OutputPiece) -> None:
        """Make a later attempt the one that is shown."""
        if task.latest:
            self._end_lines(task, task.latest)
        if first.attempt > 1:
            self.console.note(f"attempt {first.attempt} of {task.id}, on {first.host}")
        if first.attempt > max(self._newest, 1):
            self._newest = first.attempt
            if self.console.start_over():
                self._first_kept = first.attempt
            elif task.latest and "stdout" in self.console.exact:
                self.console.note("its output follows that of the earlier attempts")
        task.latest = self._attempt(task, first)

    def _attempt(self, task: ShownTask, piece: OutputPiece) -> ShownAttempt:
        if piece.attempt not in task.attempts:
            attempt = task.attempts[piece.attempt] = ShownAttempt(piece.attempt, piece.host, piece.grace or 0)
            if piece.at > 0 or (piece.end and piece.grace is None):
                attempt.flaw = _EXPIRED
                attempt.shown = piece.at
        return task.attempts[piece.attempt]

    def _print(self, task: ShownTask, piece: OutputPiece) -> None:
        attempt = self._attempt(task, piece)
        if attempt.outcome in ("succeeded", "failed"):
            return  # from an executor that has restarted, and may no longer have the log or know how it ended
        attempt.flaw = attempt.flaw or _flaw_in(piece, attempt.shown)
        whole = piece.exact_text()
        repeated = max(attempt.shown - piece.at, 0)
        if repeated < len(whole):
            attempt.shown = piece.at + len(whole)
            self._add(task, attempt, piece.stream, whole[repeated:])
        if piece.end:
            attempt.ended = True
            attempt.outcome = piece.outcome
            task.over.add(attempt.number)
            self._end_lines(task, attempt)

    def _add(self, task: ShownTask, attempt: ShownAttempt, stream: Stream, text: str) -> None:
        is_exact = stream in self.console.exact
        if is_exact and not task.prefix:
            self._write(task, attempt, stream, text)
            return
        text = attempt.partial.get(stream, "") + text
        lines = text.split("\n") if is_exact else _LINE_END.split(text)
        attempt.partial[stream] = lines.pop()
        shown = lines if is_exact else map(harmless, lines)
        self._write(task, attempt, stream, "".join(f"{task.prefix}{line}\n" for line in shown))
        if len(attempt.partial[stream]) > _LONGEST_LINE:
            self._end_lines(task, attempt)

    def _end_lines(self, task: ShownTask, attempt: ShownAttempt) -> None:
        for stream, line in attempt.partial.items():
            if line:
                shown = line if stream in self.console.exact else harmless(line.rstrip("\r"))
                self._write(task, attempt, stream, f"{task.prefix}{shown}\n" if task.prefix else shown)
        attempt.partial.clear()

    def _write(self, task: ShownTask, attempt: ShownAttempt, stream: Stream, text: str) -> None:
        is_superseded = attempt is not task.latest or attempt.number < self._first_kept
        if is_superseded and stream in self.console.exact and stream in self.console.to_stdout:
            # It would land in the middle of the later attempt's bytes.
            attempt.flaw = attempt.flaw or "some of its output came after the next attempt's, and was left out"
        else:
            self.console.write(stream, text)


def _next_has_its_turn(task: ShownTask) -> bool:
    """Whether the attempts between the one that is shown and the first that is held back are all over."""
    first = task.latest.number if task.latest else 1
    return all(number in task.over for number in range(first, min(task.held)))


def _flaw_in(piece: OutputPiece, shown: int) -> str | None:
    """Why this piece does not carry on exactly from the `shown` characters before it."""
    if piece.missing:
        return piece.missing
    if piece.at > shown:
        return f"{piece.at - shown:,} characters of its output did not reach Kafka"
    if piece.data is None and REPLACEMENT in piece.text:
        return "its host's agent is too old to send bytes that are not UTF-8"
    in_words = _LEFT_OUT_IN_WORDS.search(piece.text) if piece.stream == "stderr" else None
    return f"{in_words[1]}, because it passed the limit of its host's agent" if in_words else None
