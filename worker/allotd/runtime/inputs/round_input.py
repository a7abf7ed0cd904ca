"""What the intake offers to one round, and the record of how much of it the round read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from allotd.engine.rounds import Batch
from allotd.journal.entries import Cursor, PackedMessages
from allotd.messages.commands import Question, Rejection
from allotd.messages.events import Event, MessageRejected
from allotd.runtime.inputs.feed import Offer, PartitionQueue, first_of

_LATE_SECONDS = 1


@dataclass
class RoundInput:
    """The first so many messages of each queue, in the order that they apply. They stay queued until taken."""

    queues: list[Offer]
    caught_up: bool  # with the quotas and hosts that were readable before these tasks
    time: float  # round time
    attended: float  # seconds since the last round that count against leases
    unread_since: float | None  # messages written to `tasks` from this time on may be unread; None if all are read
    hosts_unread_since: float | None  # the same for `hosts`

    @property
    def size(self) -> int:
        return sum(count for _, count in self.queues)

    def first(self, total: int) -> Iterator[Offer]:
        """Each queue, and how many of the first `total` messages are its."""
        return first_of(self.queues, total)

    def batches(self) -> list[Batch]:
        """They may share their lists with the queues, so they hold only until the next await."""
        batches = []
        for (queue, count), delays in zip(self.queues, self._delays, strict=True):
            offsets = queue.offsets
            commands = queue.commands
            if count < len(offsets):
                offsets = offsets[:count]
                commands = commands[:count]
            if count:
                cursor = queue.applied
                batches.append(Batch(queue.origin, cursor.partition, offsets, commands, delays, cursor.tenant))
        return batches

    def locate(self, index: int) -> tuple[PartitionQueue, int]:
        """The queue of a message, and its index there."""
        queue, share = [(queue, share) for queue, share in self.first(index + 1) if share][-1]
        return queue, share - 1

    def cursors(self, taken: int) -> list[Cursor]:
        """Those that move when so many are taken."""
        return [cursor for queue, count in self.first(taken) if (cursor := queue.cursor_after(count)) != queue.applied]

    def messages(self, taken: int, events: Sequence[Event]) -> list[PackedMessages]:
        """The messages that a round read, with the verdicts that its events give."""
        read: dict[tuple[str | None, int | None], PackedMessages] = {
            (queue.origin, queue.applied.partition): PackedMessages(
                queue.applied.topic,
                queue.applied.partition,
                _ranges(queue.offsets[:count]),
                queue.sizes[:count],
                queue.first_values(count),
                {},
                delays[:count],
                queue.applied.tenant,
            )
            for (queue, count), delays in zip(self.first(taken), self._delays, strict=True)
            if count
        }
        for event in events:
            if type(event) is MessageRejected and event.source.offset is not None:
                verdict = Rejection(event.reason, event.message, event.id, event.state)
                read[event.source.topic, event.source.partition].rejections[event.source.offset] = verdict
        return list(read.values())

    def questions(self, taken: int) -> list[tuple[str, Question]]:
        """Those among the messages that a round read, each after its tenant."""
        found: list[tuple[str, Question]] = []
        for queue, count in self.first(taken):
            tenant = queue.applied.tenant
            if tenant is not None and Question in queue.kinds:
                found += [(tenant, command) for command in queue.commands[:count] if type(command) is Question]
        return found

    @cached_property
    def _delays(self) -> list[list[float]]:
        return [self._delays_in(queue, count) if count else [] for queue, count in self.queues]

    def _delays_in(self, queue: PartitionQueue, count: int) -> list[float]:
        """For how long each task has lain unread, or nothing if even the first is fresh."""
        longest = self.time - queue.sent_after
        if queue.applied.topic != "tasks" or min(longest, self.time - queue.timestamps[0] / 1000) <= _LATE_SECONDS:
            return []
        stamps = np.array(queue.timestamps[:count])  # a record may have no time, which Kafka gives as -1
        stamps, each = np.unique(stamps, return_inverse=True)  # so that tasks which came together share one float
        seconds = np.where(stamps > 0, self.time - stamps / 1000, 0).clip(0, longest).round(3)
        delays: list[float] = seconds.astype(object)[each].tolist()
        return delays


def _ranges(offsets: Sequence[int]) -> list[tuple[int, int]]:
    """The stretches without a gap in these rising numbers, each as its first and the one after its last."""
    if offsets[-1] - offsets[0] == len(offsets) - 1:
        return [(offsets[0], offsets[-1] + 1)]
    after_gaps = (np.flatnonzero(np.diff(offsets) > 1) + 1).tolist()
    return [(offsets[start], offsets[end - 1] + 1) for start, end in pairwise([0, *after_gaps, len(offsets)])]
