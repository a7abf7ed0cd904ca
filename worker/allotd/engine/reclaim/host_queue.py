"""A priority queue of the hosts on which evictions could make room, the cheapest first.

A kernel estimates each host's cost once. The true cost is worked out only for a host that comes to the front, which
goes back in if it costs more than was thought.

Priorities order the hosts of one group's victims, and are never compared between groups. So each group has a heap of
hosts, and one more heap orders the groups by the first host of each.
"""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

import numpy as np
from msgspec import Struct

from allotd.engine.reclaim.costs import Shares, VictimCosts
from allotd.engine.reclaim.victims import Victim, total_size
from allotd.kernels.compiler import bound
from allotd.kernels.evictions import Candidates, estimate_costs, new_estimates
from allotd.kernels.rows import RANK, Ints
from allotd.state.groups import Group
from allotd.state.pool import Pool

_MOST_COMPARED = 16  # true costs, for one choice

VictimsOn = Callable[[int], list[Victim] | None]  # the victims that would make room on a slot


class _Host(Struct, order=True, gc=False):
    """The cost of the victims on a host."""

    priority: int
    size: float
    would_wait: int  # 1 if some of them have no other place at once
    attempts: int  # this and the next are their seniority
    minus_started: int
    rank: int  # of the host. No two hosts share it, so the fields below order nothing.
    slot: int
    account: int  # of the group that loses most


class _Group(Struct, order=True, gc=False):
    """The cost of a group's first host, as it was when this was made."""

    is_own: bool
    size: float
    minus_excess: float
    would_wait: int
    attempts: int
    minus_started: int
    rank: int
    account: int


class HostQueue:
    """It may serve one newcomer after another, so long as they are alike."""

    def __init__(self, pool: Pool, shares: Shares, taker: Group, candidates: Candidates, free: Ints, ask: Ints) -> None:
        self._pool = pool
        self._excess = shares.excess
        self._own_account = taker.leaf
        self._hosts: dict[int, list[_Host]] = {}  # a heap for each account
        hosts = self._estimated(shares, candidates, free, ask)
        for host in hosts:
            self._hosts.setdefault(host.account, []).append(host)
        for heap in self._hosts.values():
            heapify(heap)
        self._groups = [self._group_cost(heap[0]) for heap in self._hosts.values()]
        heapify(self._groups)
        self.slots = [host.slot for host in hosts]  # all that it began with

    def cheapest(
        self, victims_on: VictimsOn, costs: VictimCosts, *, may_come_again: bool = True
    ) -> tuple[int, list[Victim]] | None:
        """The slot of the cheapest host, and its victims. Hosts that turn out to have none leave the queue."""
        compared: dict[int, list[Victim]] = {}
        while True:
            host = self._pop()
            if host is None:
                return None
            if host.slot not in compared:
                victims = victims_on(host.slot)
                if not victims:
                    continue
                compared[host.slot] = victims
                true_cost = self._true_cost(host, victims, costs)
                was_misjudged = true_cost.account != host.account or true_cost > host
                if was_misjudged and len(compared) < _MOST_COMPARED:
                    self._push(true_cost)
                    continue
            if may_come_again:
                self._push(host)
            return host.slot, compared[host.slot]

    def _estimated(self, shares: Shares, candidates: Candidates, free: Ints, ask: Ints) -> list[_Host]:
        """Each host on which evictions could make room, with the kernel's estimate of its cost."""
        costs = new_estimates(free)
        groups = self._pool.groups.accounts.table.lowest_priority, self._excess, self._own_account
        bound(estimate_costs, candidates, *groups, free, ask, shares.totals, np.array(shares.columns), costs)()
        slots = np.flatnonzero(costs.size < np.inf)
        fields = (
            costs.priority[slots],
            costs.size[slots].round(12),
            costs.would_wait[slots],
            costs.attempts[slots],
            -costs.started[slots],
            self._pool.room.rows[slots, RANK],
            slots,
            costs.account[slots],
        )
        return list(map(_Host, *[field.tolist() for field in fields]))

    def _true_cost(self, host: _Host, victims: list[Victim], costs: VictimCosts) -> _Host:
        group = max(victims, key=lambda victim: (victim.is_own, victim.size, victim.seniority)).group
        priority = max([victim.priority for victim in victims if victim.group is group])
        attempts, minus_started = max([victim.seniority for victim in victims])
        would_wait = int(host.would_wait or not all(map(costs.has_another_place, victims)))
        return _Host(
            priority, total_size(victims), would_wait, attempts, minus_started, host.rank, host.slot, group.leaf
        )

    def _group_cost(self, first: _Host) -> _Group:
        is_own = first.account == self._own_account
        excess = self._excess.item(first.account)
        return _Group(
            is_own,
            first.size,
            -excess,
            first.would_wait,
            first.attempts,
            first.minus_started,
            first.rank,
            first.account,
        )

    def _pop(self) -> _Host | None:
        """Takes out the cheapest host. A group whose cost has changed since it was queued is first queued again."""
        while self._groups:
            group = heappop(self._groups)
            hosts = self._hosts[group.account]
            if not hosts:
                continue
            up_to_date = self._group_cost(hosts[0])
            if group != up_to_date:
                heappush(self._groups, up_to_date)
                continue
            host = heappop(hosts)
            if hosts:
                heappush(self._groups, self._group_cost(hosts[0]))
            return host
        return None

    def _push(self, host: _Host) -> None:
        hosts = self._hosts.setdefault(host.account, [])
        heappush(hosts, host)
        if hosts[0] is host:
            heappush(self._groups, self._group_cost(host))
