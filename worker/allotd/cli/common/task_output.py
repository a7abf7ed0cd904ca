"""Reading what some work has printed, for `logs` and `submit --wait`, until all of it is there or cannot be.

An agent reports that an attempt has ended without waiting for its output. So the events say which attempt was the
last, and that attempt's last piece says when its output is complete.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from allotd.answers.ended import EndedWork
from allotd.answers.whereabouts import Whereabouts
from allotd.cli.common.output_printer import OutputPrinter, ShownTask
from allotd.cli.common.output_start import (
    Attempt,
    find_start,
    pieces_of,
    possible_partitions,
    read_attempts,
    seek_well_before,
)
from allotd.client import Client, Submission
from allotd.client.errors import Ending, EventsGoneError, NotPlacedError
from allotd.client.reader import TopicReader
from allotd.client.writer import MessageWriter
from allotd.connection import Connection
from allotd.kafka.links import abandon
from allotd.kafka.records import Records
from allotd.messages.arrays import array_of
from allotd.messages.events import ArrayEnded, JobAssigned, TaskAssigned, TaskReleased
from allotd.messages.output import SUCCESS_RESULT, output_key

# The silence after which the rest of the output is given up. An agent that restarts within its lease still sends it.
_PATIENCE_SECONDS = 10
_EXACT_PATIENCE_SECONDS = 30
_MOST_NOTES = 20


@dataclass(frozen=True)
class _LastAttempt:
    """What the events say of the attempt with which a task ended."""

    id: str
    number: int | None = None
    succeeded_on: str | None = None
    may_be_from_agent: bool = True

    def has_arrived(self, task: ShownTask | None) -> bool:
        if task is None or task.held:
            return False
        latest = task.latest
        if self.succeeded_on:
            # Its number says less: an earlier attempt's success may be taken in place of running the last one.
            if latest is None or self.succeeded_on not in {latest.host, *task.skipped_on}:
                return False
            return latest.ended and latest.outcome in ("succeeded", None)  # an older agent does not say
        return (latest is None or latest.ended) and (self.number is None or self.number in task.over)


class OutputFollower:
    def __init__(self, reader: TopicReader, printer: OutputPrinter) -> None:
        self._reader, self._printer = reader, printer
        self._last_attempts: list[_LastAttempt] = []
        self._heard_at = 0.0  # when a piece of this work's last came
        self._may_have_expired = False
        self._unfinished: list[Attempt] | None = None  # of all its attempts, if those are known

    def rewind(self) -> None:
        """Go back to the oldest output that Kafka has."""
        self._reader.seek(self._reader.start)
        self._may_have_expired = self._reader.start > 0

    async def go_to_start(self, connection: Connection, whereabouts: Whereabouts | None) -> None:
        """Go back as far as this work's output may lie. It shows what is in other partitions than its present one."""
        id = self._printer.id
        attempts = await read_attempts(connection, id, whereabouts) if whereabouts and whereabouts.spans else None
        since = None  # all that Kafka has
        if attempts:
            self._unfinished = list(attempts.assigned)
            start, missing = await find_start(self._reader, id, attempts)
            if not missing:
                self._reader.seek(start)
                return
            if missing <= attempts.young:
                since = min(attempts.assigned.values())
        if since is None:
            self.rewind()
        else:
            await seek_well_before(self._reader, since)
        await self._show_other_partitions(connection, since)

    async def show_so_far(self) -> None:
        end = await self._reader.latest()
        while self._reader.position < end and self._expects_more():
            await self._show_next()
        self._printer.release_overdue()

    async def show_to_the_end(self, client: Client, work: Submission) -> None:
        """Until the work has ended, and its last attempts' output has all come or has been given up."""
        console = self._printer.console
        had_ended = work.had_past and work.state == "ended"
        began_at = time.time()
        if not had_ended:
            self._unfinished = None  # it may have more attempts
        outcome = asyncio.create_task(work.outcome())
        showing = asyncio.create_task(self._show_while_read())
        try:
            await asyncio.wait([outcome, showing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            abandon(outcome)
            abandon(showing)
        if showing.done():  # it has failed, or the reader has left
            return showing.result()
        ending = outcome.result()
        await self.show_so_far()
        self._last_attempts = await self._find_last_attempts(client, work, ending)
        # The worker's clock is used only if need be, since this machine's may be ahead of it.
        ended_at = min(ending.time, time.time()) if had_ended else time.time()
        while self._awaited() and not console.reader_has_left:
            if time.time() > self._deadline(ended_at):
                await self.show_so_far()  # a slow reader of standard output is no silence of the agent's
                if time.time() > self._deadline(ended_at):
                    await self._show_other_partitions(client.connection, began_at)
                    return
            await self._keep_up()

    def expect_no_more(self) -> None:
        """For work whose events have expired. It must have ended long ago, so an attempt with no end is incomplete."""
        self._last_attempts = [_LastAttempt(id) for id in self._printer.tasks]

    def report(self, *, every_attempt: bool) -> bool:
        """Say what is missing from the output, and return whether it is whole.

        An attempt that was given up may have printed more than its host sent. That counts only with `every_attempt`.
        """
        console = self._printer.console
        self._printer.flush()
        if console.reader_has_left:
            return True
        flaws = list(self._flaws())
        cut_short = list(self._cut_short())
        notes = flaws + cut_short
        for text in notes[:_MOST_NOTES]:
            console.note(text)
        if len(notes) > _MOST_NOTES:
            console.note(f"the output of {len(notes) - _MOST_NOTES:,} more attempts may be incomplete")
        return not flaws and not (every_attempt and cut_short)

    def _flaws(self) -> Iterator[str]:
        printer = self._printer
        for task in printer.tasks.values():
            for attempt in printer.kept_attempts(task):
                if attempt.flaw:
                    yield f"the output of {task.id}, attempt {attempt.number}, is incomplete: {attempt.flaw}"
            first = min([*task.attempts, *task.over], default=1)
            if first > 1 and self._may_have_expired and not printer.has_started_over:
                yield f"the output of {task.id} before attempt {first} is not in Kafka: it may have expired"
        for last in self._awaited():
            if last.id in printer.tasks:
                yield f"the output of {last.id} is incomplete: its host has not sent the last of it"
            else:
                yield f"the output of {last.id} is not in Kafka: it has expired, or its host has not sent it"

    def _cut_short(self) -> Iterator[str]:
        for task in self._printer.tasks.values():
            for attempt in self._printer.kept_attempts(task):
                was_given_up = not attempt.ended and attempt is not task.latest
                if was_given_up or attempt.outcome == "lost":
                    yield f"attempt {attempt.number} of {task.id} may have printed more than {attempt.host} has sent"

    def _awaited(self) -> list[_LastAttempt]:
        expected = filter(self._expects_output, self._last_attempts)
        return [last for last in expected if not last.has_arrived(self._printer.tasks.get(last.id))]

    def _expects_output(self, last: _LastAttempt) -> bool:
        """Other executors than the agent are taken to send none, unless some has come or may have expired."""
        return last.may_be_from_agent or last.id in self._printer.tasks or self._may_have_expired

    def _deadline(self, ended_at: float) -> float:
        """Attempts that were stopped have their grace in which to say a last word."""
        grace, patience = 0.0, _PATIENCE_SECONDS
        for last in self._awaited():
            task = self._printer.tasks.get(last.id)
            if last.succeeded_on and self._printer.console.exact:
                patience = _EXACT_PATIENCE_SECONDS
            elif not last.succeeded_on and task and task.latest:
                grace = max(grace, task.latest.grace)
        return max(ended_at + grace, self._heard_at) + patience

    async def _find_last_attempts(self, client: Client, work: Submission, ending: Ending) -> list[_LastAttempt]:
        """One for each of the work's tasks that has had a host."""
        if isinstance(ending, ArrayEnded):
            from allotd.cli.common.ended import read_ended_tasks

            tasks = (await read_ended_tasks(client.connection, work.id)).work
            return [_last_attempt_of(task) for task in tasks if task.attempts and array_of(task.id) == work.id]
        if success := _success_in(work.id, ending):
            return [success]
        ids = set(self._printer.tasks)
        with contextlib.suppress(NotPlacedError, EventsGoneError):
            placement = await work.placed()
            if isinstance(placement, TaskAssigned):
                return [_LastAttempt(work.id, placement.attempt)]
            ids.update(_tasks_in(placement))
        return await asyncio.gather(*(_find_last_attempt(client, id) for id in sorted(ids)))

    async def _show_other_partitions(self, connection: Connection, since: float | None) -> None:
        """There are none unless partitions have been added, which agents and this reader learn at different times."""
        for partition in possible_partitions(connection, self._printer.id, await self._reader.count_partitions()):
            if partition != self._reader.partition:
                async with TopicReader(connection, "output", partition) as reader:
                    await seek_well_before(reader, since)
                    while reader.position < reader.end and self._expects_more():
                        self._show(await reader.poll(), reader.end)

    async def _show_while_read(self) -> None:
        while not self._printer.console.reader_has_left:
            await self._keep_up()

    async def _keep_up(self) -> None:
        await self._show_next()
        if self._printer.is_holding_back:
            await self.show_so_far()

    def _expects_more(self) -> bool:
        """False once nobody reads what is shown, or every attempt that the work is known to have had is whole."""
        printer = self._printer
        if printer.console.reader_has_left:
            return False
        while self._unfinished:
            id, number = self._unfinished[-1]
            if id not in printer.tasks or number not in printer.tasks[id].over:
                return True
            self._unfinished.pop()
        return self._unfinished is None or printer.is_holding_back or bool(self._awaited())

    async def _show_next(self) -> None:
        self._show(await self._reader.poll(0.1), self._reader.end)

    def _show(self, records: Records, new_from: int) -> None:
        for index, piece in pieces_of(self._printer.id, records):
            self._printer.show(piece)
            is_new = records.offsets[index] >= new_from
            self._heard_at = time.time() if is_new else min(records.timestamps[index] / 1000, time.time())


async def _find_last_attempt(client: Client, id: str) -> _LastAttempt:
    """Of one task of a job that has ended."""
    task = await client.get(id)
    if task is None or task.state != "ended":
        return _LastAttempt(id)
    if success := _success_in(id, task.latest):
        return success
    with contextlib.suppress(NotPlacedError, EventsGoneError):
        placement = await task.placed()
        if isinstance(placement, TaskAssigned):
            return _LastAttempt(id, placement.attempt)
    return _LastAttempt(id)


def _last_attempt_of(task: EndedWork) -> _LastAttempt:
    if task.state == "finished":
        return _LastAttempt(task.id, succeeded_on=task.host, may_be_from_agent=task.result == SUCCESS_RESULT)
    return _LastAttempt(task.id, task.attempts[-1].attempt)


def _success_in(id: str, event: object) -> _LastAttempt | None:
    if isinstance(event, TaskReleased) and event.reason == "FINISHED" and event.host:
        return _LastAttempt(id, succeeded_on=event.host, may_be_from_agent=event.result == SUCCESS_RESULT)
    return None


def _tasks_in(job: JobAssigned) -> Iterator[str]:
    for name, hosts in job.hosts.items():
        yield from (f"{job.id}/{name}/{index}" for index, host in enumerate(hosts) if host)


@contextlib.asynccontextmanager
async def open_output(connection: Connection, printer: OutputPrinter) -> AsyncIterator[OutputFollower | None]:
    """At the end of the partition that has this work's output. None if the pool has no such topic."""
    async with MessageWriter(connection) as writer:
        exists = await writer.partitions("output")
    if not exists:
        yield None
        return
    async with TopicReader(connection, "output", key=output_key(printer.id)) as reader:
        try:
            yield OutputFollower(reader, printer)
        finally:
            printer.flush()
