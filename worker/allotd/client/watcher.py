"""One reader of events for all of a client's calls: it hands each event to whoever waits for it.

Events about other work are passed over by their keys, undecoded.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import cast
from weakref import WeakSet, WeakValueDictionary

import msgspec

from allotd.client.decoding import read_event
from allotd.client.errors import Ending
from allotd.client.reader import EventReader, key_of, read_heading
from allotd.client.writer import Position
from allotd.messages.codes import WorkState
from allotd.messages.events import (
    AnyEvent,
    JobAssigned,
    JobFailed,
    MessageApplied,
    MessageRejected,
    TaskAssigned,
    TaskEvicted,
)
from allotd.messages.work import job_of

Placement = TaskAssigned | JobAssigned
Verdict = MessageApplied | MessageRejected

PLACEMENTS = frozenset({"task.assigned", "job.assigned"})
ENDINGS = frozenset({"task.released", "task.failed", "job.released", "job.failed", "array.ended"})
ABOUT_WORK = PLACEMENTS | ENDINGS | {"task.pending", "job.pending", "task.evicted"}
_Source = tuple[str | None, int | None, int | None]  # a Position, as an event's `source` has it
_VERDICT_START = b'{"type":"message.'
_VERDICTS = frozenset({"message.applied", "message.rejected"})
_EARLY_VERDICTS = 100_000


class Watch:
    """What has been seen of one message, and of the work that it names."""

    def __init__(self, id: str | None) -> None:
        self.id = id
        self.found_as: WorkState | None = None  # its state when the watch began, if it had a past by then
        self.evicted: TaskEvicted | None = None
        self.verdict: Verdict | None = None
        self.latest: AnyEvent | None = None
        self.placement: Placement | None = None
        self.ending: Ending | None = None
        self.changed = asyncio.Event()
        self._unfinished: JobAssigned | None = None
        self.peers: list[WeakSet[Watch]] = []  # keeps the watcher's entries for its ids alive

    def see(self, event: AnyEvent) -> None:
        if getattr(event, "id", None) != self.id and (self.ending or not isinstance(event, JobFailed)):
            return  # of its job's events, only a failure stands for a task
        self.latest = event
        if isinstance(event, JobAssigned):
            whole = joined(self._unfinished, event) if self._unfinished else event
            self._unfinished = whole if whole.more else None
            self.placement = self.placement if whole.more else whole
        elif isinstance(event, TaskAssigned):
            self.placement = event
        elif isinstance(event, TaskEvicted):
            self.evicted = event
        elif isinstance(event, Ending):
            self.ending = event
        self.changed.set()


def joined(earlier: JobAssigned, later: JobAssigned) -> JobAssigned:
    """A large job's hosts come in several events, all but the last with `more`."""
    hosts = earlier.hosts | {name: earlier.hosts.get(name, []) + rest for name, rest in later.hosts.items()}
    return msgspec.structs.replace(later, hosts=hosts)


class Watcher:
    """Holds its watches weakly, so that one which nobody keeps costs nothing."""

    def __init__(self, reader: EventReader) -> None:
        self._by_id: WeakValueDictionary[str, WeakSet[Watch]] = WeakValueDictionary()
        self._by_key: WeakValueDictionary[bytes, WeakSet[Watch]] = WeakValueDictionary()
        self._by_position: WeakValueDictionary[_Source, Watch] = WeakValueDictionary()
        self._all: WeakSet[Watch] = WeakSet()
        # A verdict can arrive before Kafka has told the writer where its message went.
        self._early: dict[_Source, Verdict] = {}
        self._writes = 0
        self._reading = asyncio.create_task(self._read(reader))
        self._reading.add_done_callback(self._wake_all)

    async def stop(self) -> None:
        self._reading.cancel()
        await asyncio.gather(self._reading, return_exceptions=True)

    def watch(self, id: str | None) -> Watch:
        watch = Watch(id)
        self._all.add(watch)
        for subject in filter(None, (id, id and job_of(id))):
            watch.peers.append(self._by_id.setdefault(subject, WeakSet()))
        if id:
            watch.peers.append(self._by_key.setdefault(key_of(id), WeakSet()))
        for peers in watch.peers:
            peers.add(watch)
        return watch

    @contextlib.contextmanager
    def writing(self, id: str | None) -> Iterator[Watch]:
        """Write the message inside this block, and call `written` there."""
        self._writes += 1
        try:
            yield self.watch(id)
        finally:
            self._writes -= 1
            if not self._writes:
                self._early.clear()

    def written(self, watch: Watch, position: Position) -> None:
        watch.verdict = self._early.pop(position, None)
        if watch.verdict is None:
            self._by_position[position] = watch

    async def until(self, watch: Watch, condition: Callable[[], object]) -> None:
        while not condition():
            if self._reading.done():
                if self._reading.cancelled():
                    raise RuntimeError("the client is closed")
                self._reading.result()
            watch.changed.clear()
            await watch.changed.wait()

    async def _read(self, reader: EventReader) -> None:
        while True:
            records = await reader.poll()
            awaits_verdicts = bool(self._writes or self._by_position)
            for key, value in zip(records.keys, records.values, strict=True):
                if not value:
                    continue
                is_wanted = not key or key in self._by_key
                if value.startswith(_VERDICT_START):
                    is_wanted = awaits_verdicts
                if is_wanted:
                    self._hand_out(value)

    def _hand_out(self, value: bytes) -> None:
        heading = read_heading(value)
        if heading.type in _VERDICTS:
            self._settle(cast(Verdict, read_event(value)))
        elif heading.type in ABOUT_WORK and (watches := self._by_id.get(heading.id)):
            event = read_event(value)
            for watch in watches:
                watch.see(event)

    def _settle(self, verdict: Verdict) -> None:
        position = verdict.source.topic, verdict.source.partition, verdict.source.offset
        if (watch := self._by_position.pop(position, None)) is not None:
            watch.verdict = verdict
            watch.changed.set()
        elif self._writes:
            if len(self._early) >= _EARLY_VERDICTS:
                self._early = dict(islice(self._early.items(), _EARLY_VERDICTS // 2, None))
            self._early[position] = verdict

    def _wake_all(self, _: object) -> None:
        for watch in self._all:
            watch.changed.set()
