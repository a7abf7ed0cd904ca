"""Which held hosts some work must leave to their holders, and how much of each."""

from typing import NamedTuple

import numpy as np

from allotd.engine.reserve.enforce.guarantees import is_labelled
from allotd.engine.reserve.enforce.rights import Rights
from allotd.kernels import reserved as kernel
from allotd.kernels.rows import CPU, PLENTY, PORTS, Floats, Ints
from allotd.state.caches import HOLDS, HOSTS, LAYOUT, STOPS, depends_on
from allotd.state.claim import Claim
from allotd.state.labels import Mask
from allotd.state.pool import Pool


class _BySlot(NamedTuple):
    starts_by: Floats  # infinite for a host that is not held, and minus that for a hold with no start time
    seniority: Ints  # tells the holds apart; 0 for a host that is not held
    short_run: Floats
    open_to_group: dict[str, list[int]]  # the slots of the holds that take a group's work to be quick


class HeldHosts:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        # While this is set, work passes no hold. It is to take other room if there is any.
        self.none_may_pass = False

    def bind(self, rights: Rights) -> bool:
        """Whether such work must respect holds on hosts at all."""
        if self.priority_holds_against(rights):
            return True
        if not self.pool.holds.on_slot:
            return False
        return not _passes_everywhere(rights) or any(map(rights.yields_to, self._of_its_group(rights)))

    def closed_to(self, rights: Rights) -> Mask:
        """The hosts on which such work must leave what their one holder needs."""
        holds = self._by_slot
        outlasts = (holds.starts_by < rights.gone_by) | (self._longest_runs < rights.longest_run)
        closed: Mask = outlasts & (holds.short_run < rights.longest_run)
        closed[holds.open_to_group.get(rights.group.path, [])] = False
        if _passes_everywhere(rights):
            closed[:] = False
        elif rights.passes_by_guarantee:
            closed &= ~rights.passes_by_guarantee.hosts(self.pool)
        for claim in self._of_its_group(rights):
            if claim is rights.own_hold or claim.priority != rights.priority:
                its_hosts = holds.seniority == claim.seniority
                closed[its_hosts] = outlasts[its_hosts] if rights.yields_to(claim) else False
        return closed

    def all_closed_to(self, rights: Rights) -> Mask:
        """Likewise, with those of its group's priority holds."""
        closed = self.closed_to(rights).copy()
        for claim in self.priority_holds_against(rights):
            closed[self.pool.holds.by_priority.needs[claim.id].slots] = True
        return closed

    def priority_holds_against(self, rights: Rights) -> list[Claim]:
        """Those of its group's priority holds that have hosts, and that such work could put off."""
        pool = self.pool
        claims = pool.holds.by_priority.of_group.get(rights.group.path)
        if not claims:
            return []
        return [claim for claim in claims.values() if claim.hosts and rights.could_put_off(claim, pool)]

    def withhold(self, rights: Rights, slots: Ints, withheld: Ints) -> None:
        """Adds what holds keep from such work on these hosts to `withheld`, which has a row for each."""
        room = self.pool.room
        whole_hosts = not rights.may_use_leftover
        priority_holds = self.priority_holds_against(rights)
        if not priority_holds:
            kernel.add_held(room.needed, self.closed_to(rights), whole_hosts, slots, withheld)
            return

        # A priority hold's needs include those of the holds that were there before it, so the largest is what counts.
        held = np.zeros_like(withheld)
        kernel.add_held(room.needed, self.closed_to(rights), whole_hosts, slots, held)
        for claim in priority_holds:
            needs = self.pool.holds.by_priority.needs[claim.id]
            rows = slots.searchsorted(needs.slots)
            if whole_hosts:
                held[rows, CPU:] = PLENTY // 2
                continue
            for name, amounts in zip(needs.resources, needs.amounts.T, strict=True):
                column = PORTS if name == room.PORTS else room.columns.get(name)
                if column is not None:
                    held[rows, column] = np.maximum(held[rows, column], amounts)
        withheld += held

    def _of_its_group(self, rights: Rights) -> list[Claim]:
        return [claim for claim in self.pool.holds.of_group.get(rights.group.path, {}).values() if claim.hosts]

    @depends_on(HOLDS, HOSTS, LAYOUT, STOPS)
    def _longest_runs(self) -> Floats:
        """By slot, the longest run that would end by the start, after the longest wait to begin there."""
        pool = self.pool
        begins_by = np.zeros(pool.hosts.slots)
        for id in pool.stops.by_host.keys() & {id for claim in pool.holds.claims.values() for id in claim.hosts}:
            begins_by[pool.hosts.by_id[id].slot] = max(stop.until for stop in pool.stops.by_host[id].values())
        longest: Floats = self._by_slot.starts_by - begins_by
        longest[list(pool.hosts.awaiting_executor & pool.holds.on_slot.keys())] = 0
        return longest

    @depends_on(HOLDS, LAYOUT)
    def _by_slot(self) -> _BySlot:
        count = self.pool.hosts.slots
        holds = _BySlot(np.full(count, np.inf), np.zeros(count, np.int64), np.zeros(count), {})
        for claim in self.pool.holds.claims.values():
            slots = self.pool.holds.slots(claim)
            holds.starts_by[slots] = claim.starts_by or -np.inf
            holds.seniority[slots] = claim.seniority
            holds.short_run[slots] = claim.short_run
            for path in claim.quick_groups:
                holds.open_to_group.setdefault(path, []).extend(slots)
        return holds


def _passes_everywhere(rights: Rights) -> bool:
    """Whether it may pass other groups' holds on any host. A guarantee on a label does only on hosts that have it."""
    guarantee = rights.passes_by_guarantee
    return rights.passes_holds or (guarantee is not None and not all(map(is_labelled, guarantee.keys)))
