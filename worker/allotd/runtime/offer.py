"""What the intake offers to one round, and the record of how much of it the round read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from allotd.engine.rounds import Batch
from allotd.journal.entries import Cursor, Messages
from allotd.messages.commands import Rejection
from allotd.messages.events import Event, MessageRejected
from allotd.runtime.feed import Lane


@dataclass
class Offer:
    """The first so many messages of each lane, in the order that they apply. They stay queued until taken."""

    lanes: list[tuple[Lane, int]]
    caught_up: bool  # with the quotas and hosts that were readable before these tasks
    time: float  # by the clock
    attended: float  # seconds since the last round that count against leases

    @property
    def size(self) -> int:
        return sum(count for _, count in self.lanes)

    def first(self, total: int) -> Iterator[tuple[Lane, int]]:
        """Each lane, and how many of the first `total` messages are its."""
        for lane, count in self.lanes:
            share = min(count, total)
            total -= share
            yield lane, share

    def batches(self) -> list[Batch]:
        return [
            Batch(lane.origin, lane.applied.partition, lane.offsets[:count], lane.commands[:count])
            for lane, count in self.lanes
            if count
        ]

    def locate(self, index: int) -> tuple[Lane, int]:
        """The lane of a message, and its index there."""
        lane, share = [(lane, share) for lane, share in self.first(index + 1) if share][-1]
        return lane, share - 1

    def cursors(self, taken: int) -> list[Cursor]:
        """Those that move when so many are taken."""
        return [cursor for lane, count in self.first(taken) if (cursor := lane.cursor_after(count)) != lane.applied]

    def messages(self, taken: int, events: Sequence[Event]) -> list[Messages]:
        """The messages that a round read, with the verdicts that its events give."""
        read: dict[tuple[str | None, int | None], Messages] = {
            (lane.origin, lane.applied.partition): Messages(
                lane.applied.topic, lane.applied.partition, lane.offsets[:count], lane.values[:count], {}
            )
            for lane, count in self.first(taken)
            if count
        }
        for event in events:
            if type(event) is MessageRejected and event.source.offset is not None:
                verdict = Rejection(event.reason, event.message, event.id, event.state)
                read[event.source.topic, event.source.partition].rejections[event.source.offset] = verdict
        return list(read.values())
