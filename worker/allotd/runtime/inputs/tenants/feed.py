"""One tenant's `tasks`: what has been fetched of it, its queue, and how far behind it is."""

from collections import deque
from collections.abc import Mapping

from allotd.engine import steps
from allotd.journal.entries import Cursor
from allotd.messages.commands import SubmitJob
from allotd.messages.decode import Decoder
from allotd.runtime.inputs.decoding import decode_records
from allotd.runtime.inputs.feed import STALL_SECONDS, Offer, PartitionQueue
from allotd.runtime.inputs.watermark import Offsets, Watermark
from allotd.runtime.log import Fetched, Span, Unread
from allotd.runtime.status import TenantInput

_NOTICED_SECONDS = 1  # within which a message is fetched, if its tenant had nothing unread
_NEVER_REACHED = 1 << 63


class TenantFeed:
    """`read_until` is a round time before which nothing unread was sent."""

    def __init__(self, tenant: str, origin: str, cursors: Mapping[int, Cursor], read_until: float) -> None:
        self.tenant = tenant
        self.origin = origin
        self.watermark = Watermark(read_until)
        self.queues = {index: PartitionQueue(origin, cursor, cursor) for index, cursor in sorted(cursors.items())}
        self.packed: deque[Unread] = deque()
        self.positions: dict[int, int] = {}  # where fetching goes on, by partition; empty while it is stopped
        self.written: dict[int, int] = {}  # where each partition ends, with what is uncommitted
        self.served = -1  # the last round that read any of it
        self.rests_until = 0.0  # the event loop's time before which nothing more is unpacked
        self.paused_until = 0.0  # and before which rounds are offered nothing, because of faults of the engine
        self.suspects = 0  # messages to get past, one a round, since any of them may make the engine fail
        self.is_owed_a_verdict = False  # on its next message, which is therefore offered even in a pause
        self._readable: dict[int, int] = {}
        self._starts: dict[int, Cursor] = {}  # of the partitions of which the journal had nothing
        self._sent_after = read_until

    @property
    def queued(self) -> int:
        return sum([len(queue.offsets) for queue in self.queues.values()])

    @property
    def queued_bytes(self) -> int:
        return sum([len(queue.values) for queue in self.queues.values()])

    @property
    def packed_bytes(self) -> int:
        return sum([unread.size for unread in self.packed])

    @property
    def is_pending(self) -> bool:
        """Whether a round could move one of its cursors."""
        return any(queue.applied.next != queue.fetched.next for queue in self.queues.values())

    @property
    def unfetched(self) -> int:
        """The offsets that are known to be readable, and have not been fetched."""
        return sum([max(0, self._readable[index] - position) for index, position in self.positions.items()])

    @property
    def backlog(self) -> int:
        """The offsets that are known to be readable, and that no round has read."""
        return sum([max(0, end - self.queues[index].applied.next) for index, end in self._readable.items()])

    def cursors(self) -> dict[int, Cursor]:
        """After what is queued. A partition of which nothing was ever read has none, and so can have lost nothing."""
        return {index: each.fetched for index, each in self.queues.items() if each.fetched != self._starts.get(index)}

    def start(self, spans: Mapping[int, Span]) -> None:
        """Fetching goes on after what is queued, in a topic that was found to have no gap."""
        cursors = self.cursors()
        for index, span in spans.items():
            if index not in cursors:
                first = self._starts[index] = Cursor("tasks", index, span.start, tenant=self.tenant)
                self.queues[index] = PartitionQueue(self.origin, first, first)
        self.positions = {index: self.queues[index].fetched.next for index in spans}
        self._readable = dict(self.positions)
        if self.has_shrunk(spans, self.watermark.ends):
            self.watermark = Watermark(self.watermark.time)

    def stop(self) -> None:
        """What is queued stays."""
        self.packed.clear()
        self.positions = {}

    def put_back(self) -> None:
        """Free what is packed. It will be fetched again."""
        self.packed.clear()
        self.positions = {index: self.queues[index].fetched.next for index in self.positions}

    @staticmethod
    def has_shrunk(spans: Mapping[int, Span], ends: Offsets) -> bool:
        return any(index not in spans or spans[index].end < end for index, end in ends.items())

    def note_fetched(self, news: Fetched, now: float) -> None:
        had_nothing_unread = all(self.queues[index].applied.next >= self.written[index] for index in self.positions)
        if had_nothing_unread:
            self._sent_after = now - _NOTICED_SECONDS
        self._readable[news.partition] = news.readable
        self.written[news.partition] = news.written
        if news.unread:
            self.packed.append(news.unread)
            self.positions[news.partition] = news.unread.end

    def note_written(self, time: float, spans: Mapping[int, Span]) -> None:
        """Take in where the topic ended at a round time."""
        ends = {index: span.end for index, span in spans.items()}
        self.written |= ends
        self.watermark.note(time, ends)
        self.advance_watermark()

    def advance_watermark(self) -> None:
        if not self.watermark.is_current:
            self.watermark.advance(self._applied())

    def unpack(self, decoder: Decoder, records: int, most_bytes: int) -> None:
        """Queue some of what is packed. Raises `LogError` if that is damaged."""
        stretch = self.packed[0].take(records, most_bytes)
        if stretch.next == self.packed[0].end:
            self.packed.popleft()
        values, commands = decode_records(decoder, stretch, "tasks", self.tenant)
        queue = self.queues[stretch.partition]
        queue.extend(stretch, commands, values)
        queue.kinds.update(map(type, commands))  # now, while they are in the processor's cache

    def offer(self, share: int, now: float) -> list[Offer]:
        """About as much as `share` plain messages would cost a round. `now` is the event loop's time."""
        if now < self.paused_until and not self.is_owed_a_verdict:
            return []
        if self.suspects:
            share = 1
        pending = [queue for queue in self.queues.values() if queue.applied.next != queue.fetched.next]
        offers = []
        for queue in pending:
            if share <= 0:
                break
            count, cost = _affordable(queue, share)
            share -= cost
            queue.sent_after = max(self._sent_after, self.watermark.time)
            offers.append((queue, count))
        return offers

    def note_taken(self, queue: PartitionQueue, count: int, round: int) -> None:
        """A round has read so many messages of one of its queues, and they have been dropped from it."""
        if count:
            self.served = round
            self.suspects = max(0, self.suspects - count)
            self.is_owed_a_verdict = False
            self.queues[queue.applied.partition] = self.queues.pop(queue.applied.partition)  # the others' turn is next
        self.advance_watermark()

    def lag(self, now: float) -> TenantInput:
        applied = self._applied()
        unread = sum([max(0, end - applied.get(index, 0)) for index, end in self.written.items()])
        if not unread:
            return TenantInput()
        held_seconds = self.watermark.seconds_beyond(self._stalls(), now)
        return TenantInput(
            lag=unread,
            lag_seconds=max(0.0, self.watermark.seconds_beyond(applied, now)),
            stalled_seconds=held_seconds if held_seconds >= STALL_SECONDS else 0.0,
            queued=self.queued,
            queued_bytes=self.queued_bytes,
        )

    def open_transactions(self) -> Offsets:
        """Where the oldest begins, in each partition that has been read up to one."""
        return {
            index: position
            for index, position in self.positions.items()
            if self.queues[index].fetched.next == self._readable[index] == position < self.written[index]
        }

    def _stalls(self) -> Offsets:
        """Where each partition that waits for a transaction does so. Every other is beyond any offset."""
        return dict.fromkeys(self.written, _NEVER_REACHED) | dict(self.open_transactions())

    def _applied(self) -> Offsets:
        return {index: queue.applied.next for index, queue in self.queues.items()}


def _affordable(queue: PartitionQueue, share: int) -> tuple[int, int]:
    """How many of the first commands it takes to use up a share, and what they cost. Only a job costs more than 1."""
    if SubmitJob not in queue.kinds:
        count = min(share, len(queue.commands))
        return count, count
    commands = queue.commands[:share]
    cost = 0
    for count, command in enumerate(commands, 1):
        cost += steps.JOB.of(sum(part.count for part in command.parts)) if type(command) is SubmitJob else 1
        if cost >= share:
            return count, cost
    return len(commands), cost
