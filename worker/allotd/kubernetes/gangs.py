"""Where a gang's ranks meet. The pool gives the address of rank 0's host, but a pod has an address of its own."""

import asyncio
from typing import Protocol

from msgspec.structs import replace

from allotd.kubernetes.changes import Changes
from allotd.messages.events import TaskAssigned

_ORDER_SECONDS = 10  # by which the orders of one gang may be apart, since each host has its own partition


class Rank(Protocol):
    task: TaskAssigned
    changes: Changes

    @property
    def is_ending(self) -> bool: ...
    @property
    def address(self) -> str | None: ...


class Gangs:
    def __init__(self) -> None:
        self.node_addresses: set[str] = set()  # of the hosts that have been offered
        self._first_ranks: dict[str, Rank] = {}  # by job
        self._changes = Changes()

    def add(self, rank: Rank) -> None:
        task = rank.task
        if task.job and task.gang and task.gang.rank == 0:
            self._first_ranks[task.job] = rank
            self._changes.announce()

    def remove(self, rank: Rank) -> None:
        """A quick rank 0 may be over before the others' orders have been read, so it is remembered for a while."""
        if self._first_ranks.get(rank.task.job or "") is rank:
            asyncio.get_running_loop().call_later(_ORDER_SECONDS, self._forget, rank)

    async def with_meeting_place(self, task: TaskAssigned) -> TaskAssigned:
        """The task, with the address of rank 0's pod if that is in this cluster. It waits until the pod has one."""
        gang = task.gang
        if gang is None or gang.rank == 0 or gang.address not in self.node_addresses:
            return task
        await self._changes.until(lambda: self._first_rank_of(task), _ORDER_SECONDS)
        first = self._first_rank_of(task)
        if first is None:  # it is on an agent or in another cluster, which has the same address as one of our nodes
            return task
        await first.changes.until(lambda: first.address or first.is_ending)
        return replace(task, gang=replace(gang, address=first.address or gang.address))

    def _first_rank_of(self, task: TaskAssigned) -> Rank | None:
        first = self._first_ranks.get(task.job or "")
        if not (first and first.task.gang and task.gang):
            return None
        is_the_one_named = (first.task.gang.address, first.task.gang.port) == (task.gang.address, task.gang.port)
        is_of_an_earlier_start = first.is_ending and first.task.attempt != task.attempt
        return first if is_the_one_named and not is_of_an_earlier_start else None

    def _forget(self, rank: Rank) -> None:
        job = rank.task.job or ""
        if self._first_ranks.get(job) is rank:
            del self._first_ranks[job]
