"""Sends what attempts print to the `output` topic. Nothing else that the agent does waits for this.

Each attempt has a coroutine that reads its file and queues records. Each topic, the pool's or a tenant's, has a sender
that takes them in turn, in batches, so that a topic in trouble holds up no other. Together they keep to the pace that
`pacing.py` allows. A short attempt that prints nothing costs one record.
"""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, Protocol, Self

import msgspec
from aiokafka.errors import KafkaError

from allotd.agent.meta import grace_of, own_ids
from allotd.agent.output_file import FULL_DISK_SECONDS, Entry, notice_of, read_entries
from allotd.agent.pacing import Pacer
from allotd.agent.records import AttemptFiles, AttemptOutcome, load, save
from allotd.client.writer import EncodedMessage, MessageWriter
from allotd.connection import CannotRunError
from allotd.logs import logger
from allotd.messages.arrays import array_of
from allotd.messages.events import TaskAssigned
from allotd.messages.output import OutputPiece, output_key

# A quota by client id then counts output apart from heartbeats. One by user does not, and needs the pacing.
OUTPUT_CLIENT_ID = "allotd-output"

_LOOK_SECONDS = 1  # until a silent attempt is announced, and between looks at a file whose growth nobody tells of
_GATHER_SECONDS = 0.025  # after a batch that left nothing to send, for each task in it, since requests cost CPU
_LONGEST_GATHER_SECONDS = 0.2
_LEAVE_SECONDS = 5
_LONGEST_LEAVE_SECONDS = 300
_KEPT_BYTES = 16 << 20  # a larger file is emptied once Kafka has it all
_ALL_SENT = -1


class Printing(Protocol):
    """An attempt, as far as its output goes."""

    task: TaskAssigned
    printed: asyncio.Event  # set when it ends, and if it `tells_of_output`, whenever its file grows

    @property
    def files(self) -> AttemptFiles: ...
    @property
    def outcome(self) -> AttemptOutcome | None: ...
    @property
    def output_size(self) -> int | None: ...
    @property
    def was_run(self) -> bool: ...
    @property
    def is_recovered(self) -> bool: ...
    @property
    def tells_of_output(self) -> bool: ...


class _Queued(NamedTuple):
    records: list[EncodedMessage]
    size: int
    was_sent: asyncio.Future[bool]


class _OutputTopic:
    """The pool's or a tenant's, with what waits to be written to it."""

    def __init__(self, writer: MessageWriter, tenant: str | None) -> None:
        self.has_queued = asyncio.Event()
        self._writer = writer
        self._log = logger if tenant is None else logger.bind(tenant=tenant)
        self._queue: deque[_Queued] = deque()
        self._exists = False
        self._failure: str | None = None

    def add(self, queued: _Queued) -> None:
        self._queue.append(queued)
        self.has_queued.set()

    def take(self, room: int) -> list[_Queued]:
        """From the front of the queue, until they fill the room."""
        batch = []
        while self._queue and room > 0:
            batch.append(self._queue.popleft())
            room -= batch[-1].size
        if not self._queue:
            self.has_queued.clear()
        return batch

    async def write(self, records: list[EncodedMessage]) -> bool:
        """Whether Kafka has taken them."""
        try:
            self._exists = self._exists or await self._writer.partitions("output") > 0
            if self._exists:
                await self._writer.write(*records)
                self._failure = None
            else:
                self._note_failure("there is no output topic, or this user may not write to it")
        except (CannotRunError, KafkaError) as error:
            self._exists = False
            self._note_failure(str(error))
        return self._exists

    def _note_failure(self, cause: str) -> None:
        if cause != self._failure:
            self._failure = cause
            self._log.warning("cannot send tasks' output, so it stays on this machine", cause=cause)


class Shipper:
    """Use it in `async with`. On leaving, it goes on for a while with the attempts that have ended."""

    def __init__(self, writer: MessageWriter) -> None:
        self._writer = writer
        self._pacer = Pacer()
        self._paused_until = 0.0  # the end of all the pauses that batches have earned
        self._topics: dict[str | None, _OutputTopic] = {}  # by tenant
        self._senders: list[asyncio.Task[None]] = []
        self._shipping: dict[asyncio.Task[None], Printing] = {}
        self._warned_of_quota = False
        self._batches_sent = 0
        self._loop = asyncio.get_running_loop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            await self._send_what_has_ended()
        finally:
            for task in (*self._senders, *self._shipping):
                task.cancel()

    async def _send_what_has_ended(self) -> None:
        """An empty host may be switched off next, so it takes its time. One that runs tasks has a lease to keep."""
        ended = {task for task, attempt in self._shipping.items() if attempt.outcome}
        is_empty = len(ended) == len(self._shipping)
        give_up_at = self._loop.time() + (_LONGEST_LEAVE_SECONDS if is_empty else 0)
        while ended:
            sent_before = self._batches_sent
            _, ended = await asyncio.wait(ended, timeout=_LEAVE_SECONDS)
            if self._batches_sent == sent_before or self._loop.time() >= give_up_at:
                return

    def ship(self, attempt: Printing) -> asyncio.Task[None]:
        """It is done once Kafka has it all, or will not take it. The output is then still on this machine's disk."""
        task = asyncio.create_task(self._ship(attempt))
        self._shipping[task] = attempt
        task.add_done_callback(self._shipping.pop)
        return task

    def skip(self, task: TaskAssigned) -> None:
        """Tell readers not to wait for an attempt that was never run."""
        piece = _blank_piece(task, 0)
        piece.end = True
        piece.outcome = "skipped"
        self._send(task.tenant, [piece])

    async def _ship(self, attempt: Printing) -> None:
        if not attempt.was_run:
            self.skip(attempt.task)
            return
        source = _Source(attempt)
        if source.position == _ALL_SENT:
            return
        if not attempt.is_recovered:
            await self._await_output(attempt, _LOOK_SECONDS)
        while not source.has_ended:
            attempt.printed.clear()
            pieces = source.next_pieces(self._pacer.batch_bytes(self._loop.time()))
            if not pieces:
                will_be_told = attempt.tells_of_output and attempt.outcome is None
                await self._await_output(attempt, None if will_be_told else _LOOK_SECONDS)
            elif await self._send(attempt.task.tenant, pieces):
                source.note_sent()
            else:
                return

    async def _await_output(self, attempt: Printing, seconds: float | None) -> None:
        timer = None if seconds is None else self._loop.call_later(seconds, attempt.printed.set)
        await attempt.printed.wait()
        if timer:
            timer.cancel()

    def _send(self, tenant: str | None, pieces: list[OutputPiece]) -> asyncio.Future[bool]:
        key = output_key(pieces[0].id)
        records = [EncodedMessage("output", key, msgspec.json.encode(piece)) for piece in pieces]
        queued = _Queued(records, sum(len(key) + len(record.value) for record in records), self._loop.create_future())
        self._topic_of(tenant).add(queued)
        return queued.was_sent

    def _topic_of(self, tenant: str | None) -> _OutputTopic:
        if tenant not in self._topics:
            writer = self._writer if tenant is None else self._writer.for_tenant(tenant)
            self._topics[tenant] = _OutputTopic(writer, tenant)
            self._senders.append(asyncio.create_task(self._send_all(self._topics[tenant])))
        return self._topics[tenant]

    async def _send_all(self, topic: _OutputTopic) -> None:
        while True:
            await topic.has_queued.wait()
            room = self._pacer.batch_bytes(self._loop.time())
            batch = topic.take(room)
            size = sum(queued.size for queued in batch)
            was_sent = await topic.write([record for queued in batch for record in queued.records])
            self._batches_sent += was_sent
            for queued in batch:
                if not queued.was_sent.cancelled():
                    queued.was_sent.set_result(was_sent)
            pause = self._pause_after(size) if was_sent else 0.0
            if size < room / 2:
                pause = max(pause, min(_GATHER_SECONDS * len(batch), _LONGEST_GATHER_SECONDS))
            await asyncio.sleep(pause)

    def _pause_after(self, size: int) -> float:
        """A quota covers all topics, so each sender's pause begins where the last one's ends."""
        now = self._loop.time()
        self._paused_until = max(self._paused_until, now) + self._pacer.pause_after(size, self._throttle_seconds(), now)
        return self._paused_until - now

    def _throttle_seconds(self) -> float:
        seconds = self._writer.throttle_seconds()
        if seconds and not self._warned_of_quota:
            self._warned_of_quota = True
            logger.warning("a broker's quota slows tasks' output, which waits on this machine: see producer_byte_rate")
        return seconds


class _Source:
    """An attempt's file, as the pieces that are still to be sent."""

    def __init__(self, attempt: Printing) -> None:
        self.position = (load(attempt.files.sent, int) or 0) if attempt.is_recovered else 0
        self.has_ended = False  # its last piece has been given out
        self._attempt = attempt
        self._is_announced = self.position > 0
        self._resume_at = self.position  # the last entry is sent again after a restart, which finds `_at` that way
        self._at = 0  # characters so far
        self._give_up_at: float | None = None

    def next_pieces(self, enough_bytes: int) -> list[OutputPiece]:
        """Empty if there is nothing to send now."""
        attempt = self._attempt
        before = self.position
        entries = [] if attempt.output_size == self.position else self._read(enough_bytes)
        pieces = list(_pieces_of(attempt.task, entries))
        if pieces:
            self._resume_at = entries[-1].start
            self._at = pieces[-1].at + len(pieces[-1].exact_text())
        has_read_all = self.position - before < enough_bytes
        if attempt.outcome and has_read_all and not self._waits_for_disk():
            pieces += self._last_pieces(attempt.outcome)
            self.has_ended = True
        if not pieces and not self._is_announced:
            pieces.append(_blank_piece(attempt.task, 0))
        self._is_announced = True
        return pieces

    def note_sent(self) -> None:
        files = self._attempt.files
        with contextlib.suppress(OSError):  # a restarted agent then repeats more
            if not self.has_ended:
                save(files.sent, self._resume_at)
            elif self.position > _KEPT_BYTES:
                save(files.sent, _ALL_SENT)
                os.truncate(files.output, 0)

    def _read(self, enough_bytes: int) -> list[Entry]:
        try:
            with self._attempt.files.output.open("rb") as file:
                file.seek(self.position)
                entries = list(read_entries(file, enough_bytes))
                self.position = file.tell()
                return entries
        except OSError:
            return []

    def _is_short(self) -> bool:
        return self.position < (self._attempt.output_size or 0)

    def _waits_for_disk(self) -> bool:
        """The attempt has ended, but its supervisor still has output that a full disk has not taken."""
        if not self._is_short():
            return False
        now = asyncio.get_running_loop().time()
        self._give_up_at = self._give_up_at or now + FULL_DISK_SECONDS
        return now < self._give_up_at

    def _last_pieces(self, outcome: AttemptOutcome) -> Iterator[OutputPiece]:
        task = self._attempt.task
        if self._is_short():
            gap = _gap_piece(task, self._at, "the last of the output was left out here: its host's disk was full")
            self._at += len(gap.text)
            yield gap
        last = _blank_piece(task, self._at)
        last.end = True
        if outcome.host_fault and self._attempt.output_size is None:
            last.outcome = "lost"
        else:
            last.outcome = "failed" if outcome.failed else "succeeded"
        yield last


def _blank_piece(task: TaskAssigned, at: int) -> OutputPiece:
    id, job = own_ids(task)
    array = None if task.index is None else array_of(id)
    return OutputPiece(id, task.attempt, task.host, at, job=job, array=array, grace=None if at else grace_of(task))


def _gap_piece(task: TaskAssigned, at: int, missing: str) -> OutputPiece:
    return msgspec.structs.replace(_blank_piece(task, at), stream="stderr", text=notice_of(missing), missing=missing)


def _pieces_of(task: TaskAssigned, entries: list[Entry]) -> Iterator[OutputPiece]:
    for (kind, stream), alike in groupby(entries, key=lambda entry: (entry.kind, entry.stream)):
        run = list(alike)
        if kind == "bytes":
            piece = msgspec.structs.replace(_blank_piece(task, run[0].at), stream=stream)
            piece.set_printed(b"".join(entry.data for entry in run))
            yield piece
        elif kind == "missing":
            yield from (_gap_piece(task, entry.at, entry.data.decode()) for entry in run)
        else:
            for entry in run:  # singly, since such a file may have gaps
                yield msgspec.structs.replace(_blank_piece(task, entry.at), stream=stream, text=entry.data.decode())
