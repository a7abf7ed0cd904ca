"""Cuts a round's batches into the lists of messages that admission goes through."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from allotd.engine.admit.runs import LONGEST
from allotd.engine.admit.tenants import within_rights
from allotd.engine.rounds import Batch, Message
from allotd.state.pool import Pool


class Inbox:
    """A batch from the pool's own topics, or several from tenants. Theirs are joined, since each may be short."""

    def __init__(self, pool: Pool, batches: list[Batch]) -> None:
        self._batches = batches
        self._starts = [0]
        self.commands: list[Message] = batches[0].commands
        self.delays = batches[0].delays  # as in a batch
        if batches[0].tenant is not None:
            self._join(pool)

    def locate(self, index: int) -> tuple[Batch, int]:
        """The batch of a message, and its index there."""
        number = bisect_right(self._starts, index) - 1
        return self._batches[number], index - self._starts[number]

    def _join(self, pool: Pool) -> None:
        any_were_delayed = any(batch.delays for batch in self._batches)
        self.commands = []
        self.delays = []
        for batch in self._batches:
            assert batch.tenant is not None
            self.commands += within_rights(pool, batch.tenant, batch.commands)
            self._starts.append(len(self.commands))
            if any_were_delayed:
                self.delays += batch.delays or [0.0] * len(batch.commands)


def inboxes(pool: Pool, batches: Sequence[Batch]) -> Iterator[Inbox]:
    """Each must be read before the next is asked for, because a tenant's is checked against the pool as it is then."""
    from_tenants: list[Batch] = []
    size = 0
    for batch in batches:
        if from_tenants and (batch.tenant is None or size >= LONGEST):
            yield Inbox(pool, from_tenants)
            from_tenants = []
            size = 0
        if batch.tenant is None:
            yield Inbox(pool, [batch])
        else:
            from_tenants.append(batch)
            size += len(batch.commands)
    if from_tenants:
        yield Inbox(pool, from_tenants)
