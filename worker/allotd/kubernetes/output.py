"""Brings what a pod prints to the `output` topic. It is read from the pod's log into a file, which the agent's shipper
then sends. The file is only a buffer: a later copy reads the log from its start, and readers pass over what they have.
"""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Protocol

from allotd.agent.capture import Capture
from allotd.agent.masking import Mask
from allotd.agent.records import AttemptFiles, AttemptOutcome
from allotd.agent.shipping import Shipper
from allotd.kubernetes import secrets
from allotd.kubernetes.api import NO_ANSWER, NOT_THAT_POD, TOO_MANY, UNAUTHORIZED, Api, ApiError, Backoff
from allotd.kubernetes.changes import Changes
from allotd.kubernetes.log_cursor import FULL_FILE_BYTES, LogCursor, NotALogError
from allotd.kubernetes.log_start import StartMark, StartTiming
from allotd.kubernetes.naming import PodName, Record
from allotd.kubernetes.objects import TASK_CONTAINER, Pod
from allotd.logs import logger
from allotd.messages.events import TaskAssigned

_FIRST_LINE_ANNOTATION = "allotd/first-line"

# Each takes a connection. There is as much room again for pods that await their first line, and for those that stop.
_MOST_FOLLOWED = 1_000
_POLLS_AT_ONCE = 8
_LAST_READS_AT_ONCE = 64
_POLL_SECONDS = 10  # for the pods that are not followed
_SILENCE_SECONDS = 300  # after which a connection may be dead, and is made again
_LAST_SILENCE_SECONDS = 10
_LAST_TRIES = 4
_VOUCH_AFTER_SECONDS = 2  # a shorter task is not worth the write
_POSITIONS_A_SECOND = 1 << 20  # so that a position made from the time is past all that earlier copies have used

_ROTATED = "some output may be missing or repeated here: the kubelet may have begun a new file of the log unseen"
_NO_START = "the start of the output may be missing: the kubelet may have begun a new file of the log unseen"
_NO_MARK = ". That can be ruled out only for a command that is run with `sh -c`"
_BINARY = "bytes may be missing: the output is binary, and containerd drops a carriage return before a newline"
_SECRETS_CHANGED = "the output is left out: the task's secrets have changed since it began, so they cannot be masked"


class Printer(Protocol):
    """An attempt whose command has been started."""

    name: PodName
    changes: Changes

    @property
    def is_ending(self) -> bool: ...
    @property
    def finished_at(self) -> float: ...
    @property
    def last_outcome(self) -> AttemptOutcome | None:
        """Once it can print no more."""


class Logs:
    """What all attempts' logs share."""

    def __init__(self, api: Api, shipper: Shipper, directory: Path) -> None:
        self.api = api
        self.shipper = shipper
        self.directory = directory
        self.followed = 0
        self.polls = asyncio.Semaphore(_POLLS_AT_ONCE)
        self.last_reads = asyncio.Semaphore(_LAST_READS_AT_ONCE)


class PodOutput:
    """The shipper's `Printing`."""

    was_run = True
    is_recovered = False
    tells_of_output = True

    def __init__(self, logs: Logs, printer: Printer, record: Record, pod: Pod) -> None:
        self.task: TaskAssigned = record.task
        self.printed = asyncio.Event()
        self.files = AttemptFiles(logs.directory / pod.metadata.uid)
        self.outcome: AttemptOutcome | None = None
        self._logs = logs
        self._printer = printer
        self._record = record
        self._uid = pod.metadata.uid
        self._first_line = pod.metadata.annotations.get(_FIRST_LINE_ANNOTATION)  # as an earlier copy found it
        self._cursor = LogCursor()
        self._start_mark = StartMark() if record.marks_its_start else None
        self._start_timing = StartTiming(pod.task_started_at, self._first_line)
        self._drops_returns = pod.is_run_by_containerd
        self._has_newlines = self._is_binary = False
        self._has_printed = asyncio.Event()
        self._capture: Capture | None = None
        self._mask: Mask | None = None
        self._silence: asyncio.Timeout | None = None  # of the read that is under way

    @property
    def output_size(self) -> int:
        return self._capture.size if self._capture else 0

    async def ship(self) -> None:
        """Returns once Kafka has it all, or will not take it."""
        try:
            async with asyncio.TaskGroup() as group:
                helpers = [group.create_task(work) for work in (self._read(), self._vouch(), self._hurry_at_the_end())]
                self._shipping = self._logs.shipper.ship(self)
                await asyncio.wait([self._shipping])
                for helper in helpers:
                    helper.cancel()
        finally:
            self._shipping.cancel()
            if self._capture:
                if self.outcome is None:
                    self._capture.close()
                shutil.rmtree(self.files.directory, ignore_errors=True)

    async def _read(self) -> None:
        try:
            missing = await self._prepare_mask() or await self._read_to_the_end() or self._flaw_of_the_whole()
            if self._start_mark:
                self._keep_masked(self._start_mark.rest())
            if self._mask:
                self._keep(self._mask.rest())
            if missing:
                self._opened().add_gap(missing)
        except OSError as error:  # with no last piece, readers say that the output is incomplete
            logger.warning("cannot keep a pod's output", pod=str(self._printer.name), cause=str(error))
            self._shipping.cancel()
            return
        await self._printer.changes.until(lambda: self._printer.last_outcome)
        if self._capture:
            self._capture.close()
        self.outcome = self._printer.last_outcome
        self.printed.set()

    async def _prepare_mask(self) -> str | None:
        """Returns why the output cannot be shown, if so."""
        keys = self._record.secrets
        backoff = Backoff()
        while keys:
            try:
                values = await secrets.read(self._logs.api, self._printer.name.namespace)
            except ApiError as error:
                if self._printer.last_outcome and not error.may_pass:
                    return f"the output is left out, since its secrets cannot be masked: {error}"
                await backoff.pause()
                continue
            if secrets.checksum(keys, values) != self._record.secrets_checksum:
                return _SECRETS_CHANGED
            texts = secrets.as_text(keys, values)
            self._mask = Mask(texts) if texts else None
            break
        return None

    async def _read_to_the_end(self) -> str | None:
        """Returns what is missing at the end, if anything is."""
        printer = self._printer
        was_followed_to_its_end = False
        may_follow = True
        while not printer.last_outcome:
            follows = may_follow and self._logs.followed < self._most_followed
            try:
                has_reached_its_end = await (self._follow() if follows else self._poll())
                was_followed_to_its_end = follows and has_reached_its_end
                may_follow = True
                pause = _POLL_SECONDS
            except (ApiError, NotALogError) as error:
                # A node can follow only so many files. It says so in the log's place, and can still be polled.
                was_followed_to_its_end = False
                may_follow = not isinstance(error, NotALogError)
                pause = 1 if follows else _POLL_SECONDS
            await self._pause(pause)
        # A kubelet that follows a long log may end on a file that is not its last.
        return await self._read_the_rest(was_followed_to_its_end and self._cursor.answer_bytes < FULL_FILE_BYTES)

    @property
    def _most_followed(self) -> int:
        """A pod that stops will lose its log. And until a log has a line, a poll cannot tell whether any has gone."""
        if self._printer.is_ending:
            return 3 * _MOST_FOLLOWED
        return _MOST_FOLLOWED if self._has_printed.is_set() else 2 * _MOST_FOLLOWED

    async def _pause(self, seconds: float) -> None:
        printer = self._printer
        was_ending = printer.is_ending
        await printer.changes.until(lambda: printer.last_outcome or printer.is_ending != was_ending, seconds)

    async def _read_the_rest(self, was_followed_to_its_end: bool) -> str | None:
        """A stream can also end because a server does. But the log of a deleted pod goes with its container."""
        backoff = Backoff()
        tries = 0
        while True:
            try:
                async with self._logs.last_reads:
                    await self._read_once(follows=False)
                break
            except (ApiError, NotALogError) as error:
                is_outage = isinstance(error, ApiError) and error.code in (NO_ANSWER, UNAUTHORIZED, TOO_MANY)
                tries += not is_outage
                if tries and was_followed_to_its_end:
                    return None
                if tries == _LAST_TRIES:
                    return f"the last of the output could not be read from its node: {error}"
            await backoff.pause()
        # An empty answer is sound after a log was followed: its new file may have been begun after the last line.
        could_have_missed_lines = self._cursor.has_passed_over or not was_followed_to_its_end
        return _ROTATED if self._cursor.is_seeking and could_have_missed_lines else None

    def _flaw_of_the_whole(self) -> str | None:
        if not self._has_its_start:
            return _NO_START if self._start_mark else _NO_START + _NO_MARK
        return _BINARY if self._drops_returns and self._is_binary and self._has_newlines else None

    @property
    def _has_its_start(self) -> bool:
        if self._start_mark:
            return self._start_mark.was_seen
        return self._start_timing.is_trusted(self._cursor, self._printer.finished_at)

    async def _follow(self) -> bool:
        self._logs.followed += 1
        try:
            return await self._read_once(follows=True)
        finally:
            self._logs.followed -= 1

    async def _poll(self) -> bool:
        async with self._logs.polls:
            return await self._read_once(follows=False)

    async def _read_once(self, *, follows: bool) -> bool:
        """False if it has left a log that it followed only for its first line."""
        query = {"container": TASK_CONTAINER, "timestamps": "true", "follow": str(follows).lower()}
        if self._cursor.since:
            query["sinceTime"] = self._cursor.since
        self._cursor.begin(follows=follows)
        try:
            async with asyncio.timeout(None) as self._silence:
                self._allow_silence(follows)
                async with self._logs.api.stream(f"{self._printer.name.path}/log", query) as answer:
                    with self._start_timing.reading(time.time):
                        return await self._take_all(answer.content.iter_any(), follows)
        except TimeoutError:
            if follows:  # it may only have been silent, and is followed again at once
                raise ApiError(NO_ANSWER, "its log has gone silent") from None
            raise NotALogError("its node did not answer") from None
        finally:
            self._silence = None

    async def _take_all(self, chunks: AsyncIterator[bytes], follows: bool) -> bool:
        async for chunk in chunks:
            had_printed = self._has_printed.is_set()
            self._take(chunk)
            self._allow_silence(follows)
            if follows and not had_printed and self._logs.followed > self._most_followed:
                return False
        self._cursor.end()
        return True

    def _allow_silence(self, follows: bool) -> None:
        if self._silence and not self._silence.expired():
            seconds = _SILENCE_SECONDS if follows and not self._printer.last_outcome else _LAST_SILENCE_SECONDS
            self._silence.reschedule(asyncio.get_running_loop().time() + seconds)

    async def _hurry_at_the_end(self) -> None:
        """A stream from a node that has died would stay open."""
        await self._printer.changes.until(lambda: self._printer.last_outcome)
        self._allow_silence(follows=False)

    def _take(self, chunk: bytes) -> None:
        for printed in self._cursor.feed(chunk):
            if not self._has_printed.is_set():
                self._has_printed.set()
                if self._first_line not in (None, self._cursor.first_stamp):
                    self._opened().add_gap(_ROTATED, at=int(time.time() * _POSITIONS_A_SECOND))
            self._start_timing.note_lines(self._cursor)
            if printed is None:
                self._opened().add_gap(_ROTATED)
            else:
                self._keep_masked(self._start_mark.apply(printed) if self._start_mark else printed)

    async def _vouch(self) -> None:
        """Note on the pod where its log begins. A later copy can then tell whether its positions are the same."""
        await self._has_printed.wait()
        is_short = await self._printer.changes.until(lambda: self._printer.last_outcome, _VOUCH_AFTER_SECONDS)
        if self._has_its_start and not (is_short or self._first_line):
            patch = {"metadata": {"uid": self._uid, "annotations": {_FIRST_LINE_ANNOTATION: self._cursor.first_stamp}}}
            await self._logs.api.insist("PATCH", self._printer.name.path, patch, unless=NOT_THAT_POD)

    def _keep_masked(self, printed: bytes) -> None:
        self._keep(self._mask.apply(printed) if self._mask else printed)

    def _keep(self, printed: bytes) -> None:
        if printed:
            self._has_newlines |= b"\n" in printed
            self._is_binary |= b"\0" in printed
            self._opened().add("stdout", printed)

    def _opened(self) -> Capture:
        """Only when it is needed, since it holds a file open."""
        if self._capture is None:
            self.files.directory.mkdir(exist_ok=True)
            self._capture = Capture(self.files.output, self._record.output_bytes, self.printed.set)
        return self._capture
