"""The room that is free, but not for all work: what is held, kept for guarantees, or over a ceiling on a label."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.constraints import Block
from allotd.engine.reserve.enforce import guarantees, kept
from allotd.engine.reserve.enforce.guarantees import Cover
from allotd.engine.reserve.enforce.kept import Kept
from allotd.engine.reserve.enforce.reach import could_bar_a_holder, in_a_holders_way
from allotd.kernels import reserved as kernel
from allotd.kernels.copies import copies_in
from allotd.kernels.rows import CEILINGS, CPU, DEVICE, FENCES, HELD, KEPT, PLENTY, RANK, Ints, add_rows
from allotd.messages.quantities import resource_of
from allotd.state.caches import STAGE, depends_on
from allotd.state.changes import Seat
from allotd.state.groups import Group
from allotd.state.holds import Claim
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rules import binds_outsiders, reaches_other_hosts
from allotd.state.work import Task, demand, one_of_each

RESERVED = HELD | KEPT | CEILINGS


class Rights(NamedTuple):
    """What lets some work use reserved room."""

    group: Group
    ends: float  # by its limit
    own_hold: Claim | None  # or one for work of lower priority in its group
    cover: Cover | None
    passes_holds: bool  # by right
    borrows_held: bool  # only until the holder needs the room
    uses_leftover: bool
    passes_kept: bool


class Guaranteed(NamedTuple):
    unused: guarantees.Unused
    kept: dict[Group, Kept]
    shelters: dict[str, int]


class Reserved:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.planning = False  # a hold is being planned, and cannot share a host with another
        self._kept_slots = np.flatnonzero(pool.room.rows[:, FENCES] & KEPT)
        self._holds_version, self._starts_by, self._seniority = -1, np.zeros(0), np.zeros(0, np.int64)  # by slot

    @property
    def in_force(self) -> bool:
        pool = self.pool
        return bool(self.unused or pool.holds.claims or pool.labelled.parts)

    @property
    def steps_to_choose(self) -> int:
        """Owners that are alike share one choice, and add little to its cost."""
        choices = len({each.choice for each in self.kept.values()})
        return choices * steps.KEEP_ROOM.of(len(self.pool.hosts.by_id)) + steps.SHARE_KEPT_ROOM.of() * (
            len(self.kept) - choices
        )

    @property
    def unused(self) -> guarantees.Unused:
        return self._guaranteed.unused

    @property
    def kept(self) -> dict[Group, Kept]:
        return self._guaranteed.kept

    @property
    def shelters(self) -> dict[str, int]:
        return self._guaranteed.shelters

    @depends_on(STAGE)
    def _guaranteed(self) -> Guaranteed:
        pool, room = self.pool, self.pool.room
        unused = guarantees.unused_guarantees(pool) if pool.groups.owners else {}
        if not (unused or len(self._kept_slots)):
            return Guaranteed({}, {}, {})
        chosen = kept.choose(pool, unused)
        room.kept[self._kept_slots] = 0
        was_kept, is_kept = room.rows[:, FENCES] & KEPT != 0, np.zeros(len(room.rows), np.bool_)
        for choice in {each.choice for each in chosen.values()}:
            add_rows(room.kept, choice.slots, choice.amounts)
            is_kept[choice.slots] = True
        room.fence(np.flatnonzero(was_kept & ~is_kept).tolist(), -KEPT)
        room.fence(np.flatnonzero(is_kept & ~was_kept).tolist(), KEPT)
        self._kept_slots = np.flatnonzero(is_kept)
        return Guaranteed(unused, chosen, guarantees.sheltered_use(pool) if unused else {})

    def rights(self, tasks: Sequence[Task]) -> Rights:
        """Of the tasks of one piece of work."""
        pool, task = self.pool, tasks[0]
        group, terms, claim = task.group, task.terms, pool.holds.of_group.get(task.group.path)
        if claim and claim.priority >= terms.priority and claim.id != task.id:
            claim = claim if task.job and claim.id == task.job.id and task.id in task.job.gang else None
        cover = None
        if group.guarded:
            amounts = guarantees.anywhere(pool, demand(tasks))
            cover = guarantees.cover_of(group, amounts, None if terms.preemptible else self.unused)
        may_be_evicted = terms.preemptible and (terms.max_attempts or math.inf) > task.attempt - task.excused + 1
        # A rule that reaches beyond the work could keep the holder off what it leaves over.
        reaches = False
        for each in one_of_each(tasks):
            reaches |= 0 < each.shape.gpu < DEVICE  # and a share of a GPU could keep it off a whole one
            if rules := each.shape.rules:
                reaches |= any(binds_outsiders(rule) or (rule.name and not rule.soft) for rule in rules)
                may_be_evicted = may_be_evicted and not could_bar_a_holder(pool, each)
        passes_kept = terms.preemptible or all(map(group.lineage.__contains__, self.unused))
        passes_holds = task.displaced and not terms.preemptible
        return Rights(
            group, task.would_end(pool.time), claim, cover, passes_holds, may_be_evicted, not reaches, passes_kept
        )

    def rights_of(self, task: Task) -> Rights:
        job = task.job
        return self.rights(self.pool.tasks_of(job) if job and task.id in job.gang else [task])

    def binding(self, rights: Rights, fences: int) -> int:
        """The fences, less those that keep nothing from such work."""
        pool = self.pool
        is_covered = rights.cover is not None and any("[" not in key for key in rights.cover.keys)
        if not pool.holds.on_slot or ((rights.passes_holds or rights.borrows_held or is_covered) and not self.planning):
            fences &= ~HELD
        if rights.passes_kept or not self.kept:
            fences &= ~KEPT
        return fences if rights.group.labelled_ceilings else fences & ~CEILINGS

    # On quota

    def headroom(self, rights: Rights, node: Group, key: str, limit: int, fences: int) -> int:
        """What such work may still take under a ceiling."""
        left = most = limit - node.used[key]
        if fences & HELD and not (rights.passes_holds or rights.borrows_held or rights.cover):
            wanted = 0
            for claim in sorted(self.pool.holds.on_quota.get(node.path, {}).values(), key=lambda c: c.seniority):
                if claim is rights.own_hold:
                    break
                wanted += dict(claim.amounts).get(key, 0)
                if wanted and rights.ends > (claim.starts_by or -math.inf):
                    left = min(left, most + claim.groups[node.path].get(key, 0) - wanted)
        if fences & KEPT and not rights.passes_kept:
            left -= max(guarantees.kept_inside(self.unused, node, rights.group, key) - node.lent[key], 0)
        return left

    def lacks_unsheltered_room(self, rights: Rights, amounts: dict[str, int]) -> bool:
        """Preemptible work within its own guarantee cannot be reclaimed, though it may run in room that is kept."""
        totals, root = self.pool.hosts.totals, self.pool.groups.root
        for name in () if rights.passes_kept else self.shelters.keys() & amounts.keys():
            column = self.pool.room.columns[name]
            theirs = (each.total(column) for owner, each in self.kept.items() if owner not in rights.group.lineage)
            unsheltered = totals[name] - root.used[name] + root.lent[name] - self.shelters[name]
            if 0 < sum(theirs) > unsheltered - amounts[name]:
                return True
        return False

    # On hosts

    def bound_by_holds(self, rights: Rights) -> Mask:
        """The hosts on which such work must leave what a hold needs, where `binding` leaves it HELD."""
        pool, holds = self.pool, self.pool.holds
        if self._holds_version != holds.version or len(self._starts_by) != pool.hosts.slots:
            self._holds_version = holds.version
            self._starts_by, self._seniority = np.full(pool.hosts.slots, np.inf), np.zeros(pool.hosts.slots, np.int64)
            for claim in holds.claims.values():
                held = holds.slots(claim)
                self._starts_by[held], self._seniority[held] = claim.starts_by or -np.inf, claim.seniority
        bound: Mask = self._seniority > 0 if self.planning else self._starts_by < rights.ends
        if rights.own_hold:
            bound &= self._seniority != rights.own_hold.seniority
        for key in rights.cover.keys if rights.cover and not self.planning else ():
            bound &= ~pool.labelled.hosts(key)
        return bound

    def _allowance(self, rights: Rights, fences: int) -> tuple[Ints, Ints, Ints]:
        """The held and kept hosts, what is withheld from such work on each, and what is left to it."""
        room = self.pool.room
        (slots,) = (room.rows[:, FENCES] & (fences & (HELD | KEPT)) != 0).nonzero()
        withheld, left = np.zeros((2, len(slots), room.rows.shape[1]), np.int64)
        if fences & KEPT:
            for own in filter(None, map(self.kept.get, rights.group.lineage)):
                add_rows(withheld, slots.searchsorted(own.slots), -own.amounts)
            kernel.add_kept(room.kept, room.lent, slots, withheld)
        if fences & HELD:
            is_closed = self.planning or not rights.uses_leftover
            kernel.add_held(room.needed, self.bound_by_holds(rights), is_closed, slots, withheld)
        kernel.find_left(room.rows, room.devices, slots, withheld, left)
        return slots, withheld, left

    def blocks(self, task: Task, fences: int) -> Iterator[Block]:
        pool, rights = self.pool, self.rights_of(task)
        if (fences := self.binding(rights, fences)) & (HELD | KEPT):
            held = np.zeros(pool.hosts.slots, np.bool_)
            kernel.mark_short(*self._allowance(rights, fences), pool.room.ask(task.shape), held)
            if fences & HELD and any(map(reaches_other_hosts, task.shape.rules)):
                together = len(task.job.gang) if task.job and task.id in task.job.gang else 1
                held |= in_a_holders_way(pool, task, together, self.bound_by_holds(rights))
            yield Block("held", held)
        for node, key, limit in task.group.labelled_ceilings if fences & CEILINGS else ():
            if 0 < task.shape.amounts.get(resource_of(key), 0) > self.headroom(rights, node, key, limit, fences):
                yield Block(f"quota:{key}", pool.labelled.hosts(key))

    @contextmanager
    def confining(self, tasks: Sequence[Task], fences: int, usable: Mask) -> Iterator[None]:
        """Inside, hosts have free only what all of these tasks may use, so that a search need know none of this."""
        room, works = self.pool.room, dict[object, list[Task]]()
        for task in tasks:
            works.setdefault(task.job or task, []).append(task)
        allowed, is_cut = room.rows.copy(), np.zeros(len(room.rows), np.bool_)
        ceilings: dict[tuple[Group, str], int] = {}
        for together in works.values():
            rights = self.rights(together)
            if (binding := self.binding(rights, fences)) & (HELD | KEPT):
                slots, _, left = self._allowance(rights, binding)
                allowed[slots], is_cut[slots] = np.minimum(allowed[slots], np.maximum(left, 0)), True
            for task in one_of_each(together) if binding & HELD else ():
                if any(map(reaches_other_hosts, task.shape.rules)):
                    shut = in_a_holders_way(self.pool, task, len(tasks), self.bound_by_holds(rights))
                    allowed[shut], is_cut[shut] = np.minimum(allowed[shut], 0), True
            for node, key, limit in rights.group.labelled_ceilings if binding & CEILINGS else ():
                ceilings[node, key] = min(
                    self.headroom(rights, node, key, limit, binding), ceilings.get((node, key), PLENTY)
                )
        for (node, key), headroom in ceilings.items():
            self._share_out([task for task in tasks if node in task.group.lineage], key, headroom, allowed, usable)
            is_cut |= self.pool.labelled.hosts(key)
        (slots,) = is_cut.nonzero()
        cut = room.rows[slots] - allowed[slots]
        slots, cut = slots[is_less := cut[:, CPU:].any(axis=1)], cut[is_less]
        room.withhold(slots, cut, 1)
        try:
            yield
        finally:
            room.withhold(slots, cut, -1)

    def spares_kept_room(
        self, tasks: Sequence[Task], places: Sequence[tuple[int, Seat | None]], *, avoiding_holds: bool = True
    ) -> bool:
        """Whether the others' guarantees could be kept as well elsewhere, if the tasks took these places."""
        pool, lineage = self.pool, tasks[0].group.lineage
        before = kept.choose(pool, avoiding_holds=avoiding_holds)
        for task, place in zip(tasks, places, strict=True):
            pool.occupy([task], [place])
        after = kept.choose(pool, avoiding_holds=avoiding_holds)
        for task in tasks:
            pool.vacate([task])
        return all(
            owner in lineage or (owner in after and all(map(int.__le__, after[owner].choice.flaws, each.choice.flaws)))
            for owner, each in before.items()
        )

    def scatters_kept_room(self, tasks: Sequence[Task], places: Sequence[tuple[int, Seat | None]]) -> bool:
        """What is kept stays off held hosts, so as not to be in a holder's way. Yet it has the first claim on them."""
        is_held = self.planning or any(slot in self.pool.holds.on_slot for slot, _ in places)
        if not (is_held and self.unused) or self.rights(tasks).passes_kept:
            return False
        return not self.spares_kept_room(tasks, places, avoiding_holds=False)

    def is_outdated_for(self, tasks: Sequence[Task], places: Sequence[tuple[int, Seat | None]]) -> bool:
        """Whether work beyond its guarantee would take room that is kept for a part of it which has since been used."""
        group, rows = tasks[0].group, self.pool.room.rows
        if tasks[0].terms.preemptible or not any(rows.item(slot, FENCES) & KEPT for slot, _ in places):
            return False
        has_shrunk = any(
            amount > owner.guaranteed[key] - owner.used[key]
            for owner in group.lineage
            for key, amount in self.unused.get(owner, {}).items()
        )
        return has_shrunk and not self.rights(tasks).cover

    def is_eaten_into(self, tasks: Sequence[Task]) -> bool:
        """Whether tasks that have just been placed took room that was kept for another group."""
        room, lineage = self.pool.room, tasks[0].group.lineage
        slots = [task.slot for task in tasks if room.rows.item(task.slot, FENCES) & KEPT and not task.terms.preemptible]
        others = [each for owner, each in self.kept.items() if owner not in lineage] if slots else []
        if not (others and (np.maximum(room.rows[slots] + room.lent[slots], 0) < room.kept[slots]).any()):
            return False
        taken = self.pool.hosts.mask(slots)
        return any(taken[each.slots].any() for each in others)

    def borrows(self, tasks: Sequence[Task], places: Sequence[tuple[int, Seat | None]]) -> bool:
        """Whether preemptible work could take these places only because it is preemptible."""
        pool, rights = self.pool, self.rights(tasks)._replace(borrows_held=False)
        amounts = guarantees.anywhere(pool, demand(tasks))
        ceilings = (ceiling for ceiling in rights.group.ceilings if ceiling[0].path in pool.holds.on_quota)
        if any(
            0 < amounts.get(key, 0) > self.headroom(rights, node, key, limit, HELD) for node, key, limit in ceilings
        ):
            return True
        if not (self.binding(rights, HELD) and any(slot in pool.holds.on_slot for slot, _ in places)):
            return False
        slots, withheld, left = self._allowance(rights, HELD)
        asked = np.zeros_like(left)
        for task, (slot, _) in zip(tasks, places, strict=True):
            if slot in pool.holds.on_slot:
                asked[np.searchsorted(slots, slot)] += pool.room.ask(task.shape)
        return bool(((asked > left) & (asked > 0) & (withheld > 0))[:, CPU:].any())

    def _share_out(self, tasks: list[Task], key: str, headroom: int, allowed: Ints, usable: Mask) -> None:
        """Divides what is left under a labelled ceiling among its hosts, those with most room first."""
        pool, resource = self.pool, resource_of(key)
        if demand(tasks).get(resource, 0) <= max(headroom, 0):  # a ceiling may have been lowered below what runs
            return
        largest = max(tasks, key=lambda task: task.shape.amounts.get(resource, 0))
        each, ask = largest.shape.amounts[resource], pool.room.ask(largest.shape)
        (slots,) = pool.labelled.hosts(key).nonzero()
        copies = copies_in(allowed[slots], ask, usable[slots] * (1 if largest.shape.rules else len(tasks)))
        order = np.lexsort((pool.room.rows[slots, RANK], -copies))
        slots, copies = slots[order], copies[order]
        copies = (max(headroom, 0) // each - (np.cumsum(copies) - copies)).clip(0, copies)
        asked = CPU + np.flatnonzero(ask[CPU:])
        columns = np.array([pool.room.columns[resource]]) if resource in pool.room.columns else asked
        allowed[np.ix_(slots, columns)] = np.minimum(allowed[np.ix_(slots, columns)], np.outer(copies, ask[columns]))
