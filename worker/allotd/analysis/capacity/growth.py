"""How many hosts of which types would place the work that waits for room.

The first guess is what the engine would rent. Every count is then judged by adding the hosts to a copy of the pool, as
its own, and running the engine. If work is left waiting, plenty of every type shows which work hosts can help at all.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from allotd.analysis.asking import as_in_a_round, waiting_work
from allotd.analysis.capacity.census import copies
from allotd.analysis.capacity.demand import demand, would_rent
from allotd.analysis.plan import next_events
from allotd.analysis.progress import Progress, quietly
from allotd.analysis.reasons import reasons_now
from allotd.engine.engine import Engine
from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.engine.reserve.enforce import quotas
from allotd.engine.reserve.enforce.guarantees import unused_guarantees
from allotd.engine.rounds import Batch, Message
from allotd.journal.snapshot import freeze, thaw
from allotd.kernels.rows import HELD
from allotd.messages import limits
from allotd.messages.codes import WaitReason
from allotd.messages.commands import SetHost
from allotd.messages.events import MessageRejected, Number
from allotd.messages.quantities import plain
from allotd.state.apply import apply
from allotd.state.pool import Pool
from allotd.state.work import WAITING, one_of_each

Counts = tuple[int, ...]  # of each type
_GUESSES = 6


class RefusedTypeError(Exception):
    """The pool would not accept such a host."""


class Purchase(Struct):
    type: str
    count: int
    cost: Number  # of them all


class Unplaced(Struct):
    id: str
    reason: WaitReason


class Growth(Struct):
    add: list[Purchase]
    cost: Number
    placed: list[str]  # tasks that wait now, and start once the hosts are added
    unplaced: list[Unplaced]  # work that hosts of these types do not help
    quota_blocked: list[str]  # work that a quota stops, or would once the rest has started
    awaiting_hosts: list[str]  # tasks that will start on hosts that are on order


class _Attempt(NamedTuple):
    pool: Pool
    slots: list[list[int]]  # of each type's new hosts
    wanting: set[str]  # work that still waits, and not for its quota, for other work or for a back-off


def growth(pool: Pool, plugins: Plugins, types: Sequence[SetHost], progress: Progress = quietly) -> Growth:
    needed = demand(pool, plugins)
    shop = _Shop(needed.pool, plugins, types, progress)
    counts = shop.choose()
    after = shop.attempt(counts)
    purchases = [
        Purchase(type.id, number, plain("cost", number * type.machine.cost))
        for type, number in zip(types, counts, strict=True)
    ]
    left = [(work, reason) for work, reason in reasons_now(Finder(after.pool, plugins)) if work.state == WAITING]
    cost, _ = shop.bill(counts)
    return Growth(
        purchases,
        plain("cost", cost),
        [id for id in needed.pool.waiting if id in after.pool.tasks and after.pool.tasks[id].running],
        [Unplaced(work.id, shop.beyond_help.get(work.id, reason)) for work, reason in left if work.id in after.wanting],
        [work.id for work, _ in left if work.id not in after.wanting] + needed.beyond_quota,
        needed.awaiting_hosts,
    )


class _Shop:
    """Tries counts of hosts, each on a new copy of the pool."""

    def __init__(self, pool: Pool, plugins: Plugins, types: Sequence[SetHost], progress: Progress) -> None:
        self._pool = pool
        self._plugins = plugins
        self._types = types
        self._progress = progress
        self._frozen = list(freeze(pool))
        self._attempts = count()
        self._verdicts: dict[Counts, bool] = {}
        self.beyond_help: dict[str, WaitReason] = {}  # the work that still waits with plenty of every type

    def choose(self) -> Counts:
        plenty = self._plenty()
        rented = would_rent(thaw(self._frozen), self._plugins, self._types, plenty)
        if self._suffices(rented):
            return self._trimmed(rented)

        ample = self.attempt(plenty)
        finder = Finder(ample.pool, self._plugins)
        self.beyond_help = {work.id: reason for work, reason in reasons_now(finder) if work.id in ample.wanting}
        self._verdicts.clear()
        busy = (sum(bool(ample.pool.tasks_on(slot)) for slot in slots) for slots in ample.slots)
        used = tuple(min(most, number + self._pool.policy.spares) for most, number in zip(plenty, busy, strict=True))
        enough = [used if self._suffices(used) else plenty]
        rented_and_more = next(filter(self._suffices, self._with_slack(rented)), None)
        if rented_and_more:
            enough.append(rented_and_more)
        return min(map(self._trimmed, enough), key=self.bill)

    def bill(self, counts: Counts) -> tuple[int, int]:
        """The cost, and then the number of hosts, which breaks ties."""
        return sum(n * type.machine.cost for n, type in zip(counts, self._types, strict=True)), sum(counts)

    def attempt(self, counts: Counts) -> _Attempt:
        self._progress("trying hosts out", next(self._attempts), None)
        pool, slots = self._with(counts)
        wanting = set()
        finder = as_in_a_round(Finder(pool, self._plugins))
        for work in waiting_work(pool):
            if work.state == WAITING and quotas.allows(finder.reserved, work, pool.tasks_of(work), HELD):
                wanting.add(work.id)
        return _Attempt(pool, slots, wanting)

    def _with(self, counts: Counts) -> tuple[Pool, list[list[int]]]:
        pool = thaw(self._frozen)
        ids = [self._names(type, number) for type, number in zip(self._types, counts, strict=True)]
        commands: list[Message] = [
            _host_of(type, id) for type, names in zip(self._types, ids, strict=True) for id in names
        ]
        for event in next_events(Engine(pool, self._plugins), Batch.made_up(commands), pool.time):
            if isinstance(event, MessageRejected):
                raise RefusedTypeError(f"the pool would refuse {event.id}: {event.message}")
        return pool, [[pool.hosts.by_id[id].slot for id in names] for names in ids]

    def _names(self, type: SetHost, number: int) -> list[str]:
        names = (f"{type.id}-{index}" for index in count(1))
        return list(islice((name for name in names if name not in self._pool.hosts.by_id), number))

    def _suffices(self, counts: Counts) -> bool:
        if counts not in self._verdicts:
            self._verdicts[counts] = self.attempt(counts).wanting <= self.beyond_help.keys()
        return self._verdicts[counts]

    def _plenty(self) -> Counts:
        """Of each type, more than could be needed if it were the only one."""
        pool = thaw(self._frozen)
        slots = []
        for type in self._types:
            (id,) = self._names(type, 1)
            apply(pool, _host_of(type, id))
            slots.append(pool.hosts.by_id[id].slot)
        needed = np.zeros(len(slots))
        tasks = [task for task in pool.waiting.values() if task.group.covered]
        alike = Counter(task.shape.request for task in tasks)
        for task in one_of_each(tasks):
            each = copies(pool.room, pool.room.ask(task.shape))[slots]
            # Rules may give each task a host to itself; without, no two hosts end up less than half full.
            share = 1 if task.shape.rules else np.minimum(2 / each.clip(1), 1)
            needed += alike[task.shape.request] * share * (each > 0)
        unused = sum(map(Counter, unused_guarantees(pool).values()), Counter[str]())
        counts = []
        for type, number in zip(self._types, needed.tolist(), strict=True):
            # Work that is not preemptible must leave room for the guarantees, so that room is needed too.
            kept = (unused[name] / amount for name, amount in type.machine.resources)
            extra = math.ceil(max(kept, default=0)) + pool.policy.spares
            counts.append(math.ceil(number) + extra if number else 0)
        most = (limits.HOSTS - len(pool.hosts.by_id)) // len(counts)
        return tuple(min(number, max(most, 0)) for number in counts)

    def _with_slack(self, counts: Counts) -> Iterator[Counts]:
        """More and more of each, since the engine packs its own hosts as it goes, and keeps spares among them."""
        spares = self._pool.policy.spares
        for step in range(_GUESSES):
            yield tuple(n + (2**step - 1) * math.ceil(n / 32) + spares if n else 0 for n in counts)

    def _trimmed(self, counts: Counts) -> Counts:
        """As few of each type as will do, the dearest first. It takes away ever more, and then bisects."""
        for index in sorted(range(len(counts)), key=lambda index: -self._types[index].machine.cost):
            too_few = -1
            step = 1
            while counts[index] - too_few > 1:
                number = max(counts[index] - step, (too_few + counts[index]) // 2)
                fewer = (*counts[:index], number, *counts[index + 1 :])
                if self._suffices(fewer):
                    counts = fewer
                    step *= 4
                else:
                    too_few = number
        return counts


def _host_of(type: SetHost, id: str) -> SetHost:
    return SetHost(id, type.machine, structs.replace(type.update, id=id))
