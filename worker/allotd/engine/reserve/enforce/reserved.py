"""The room that is free, but not for all work: what is held, kept for guarantees, or over a ceiling on a label.

rights.py says what some work may pass. holds/, kept_room.py and ceilings.py each say what they keep from it.
This adds those up for the finder and the search.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from allotd.engine.constraints import Block
from allotd.engine.reserve.enforce import ceilings
from allotd.engine.reserve.enforce.ceilings import Headroom
from allotd.engine.reserve.enforce.guarantees import Unused, UnusedGuarantees, with_labelled_keys
from allotd.engine.reserve.enforce.holds.hosts import HeldHosts
from allotd.engine.reserve.enforce.holds.quota import held_under_ceiling
from allotd.engine.reserve.enforce.holds.rules import has_far_reaching_rule, in_a_holders_way
from allotd.engine.reserve.enforce.kept import Kept
from allotd.engine.reserve.enforce.kept_room import KeptRoom, could_be_kept_elsewhere
from allotd.engine.reserve.enforce.rights import Rights, may_use_kept_room, rights_of_work
from allotd.kernels import reserved as kernel
from allotd.kernels.rows import CEILINGS, CPU, FENCES, HELD, KEPT, PLENTY, Ints
from allotd.state.caches import HOSTS, LAYOUT, LOAD, STAGE, depends_on
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.rules import shut_others_out
from allotd.state.trial import Trial
from allotd.state.work import Place, Task, by_work, demand, one_of_each

RESERVED = HELD | KEPT | CEILINGS


class Reserved:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.held_hosts = HeldHosts(pool)
        self._kept_slots = np.flatnonzero(pool.room.rows[:, FENCES] & KEPT)
        self._has_marked_accounts = False
        self._unused_guarantees = UnusedGuarantees(pool)
        self._nothing_kept = KeptRoom(pool, {})

    # The room that is kept for guarantees

    def keep_room(self) -> KeptRoom:
        """The room that is kept during this stage. The stage's first call chooses it, and fences its hosts.

        All else here begins with this call, so a kernel that obeys the fences finds them up to date.
        """
        if self.pool.groups.owners or len(self._kept_slots) or self._has_marked_accounts:
            return self._kept_room
        return self._nothing_kept

    @depends_on(STAGE)
    def _kept_room(self) -> KeptRoom:
        kept_room = self._last_choice
        self._has_marked_accounts = kept_room.mark_accounts()  # each time, since a fork of the pool shares them
        return kept_room

    @depends_on(LOAD, HOSTS, LAYOUT, "_unused_guarantees.revision")
    def _last_choice(self) -> KeptRoom:
        """A stage in which nothing has changed yet would choose the same again."""
        kept_room = KeptRoom(self.pool, self._unused_guarantees.now())
        self._kept_slots = kept_room.mark_hosts(self._kept_slots)
        return kept_room

    @property
    def unused(self) -> Unused:
        return self.keep_room().unused

    @property
    def kept(self) -> dict[Group, Kept]:
        return self.keep_room().by_owner

    @property
    def steps_to_keep_room(self) -> int:
        return self.keep_room().steps

    # What some work must keep off

    @property
    def in_force(self) -> bool:
        """Whether anything could be reserved."""
        return bool(self.keep_room().unused or self.pool.holds.in_force or self.pool.labelled.parts)

    def rights(self, tasks: Sequence[Task]) -> Rights:
        """The rights of one piece of work, given its tasks."""
        rights = rights_of_work(self.pool, tasks, self.keep_room().unused)
        return rights._replace(may_pass=False) if self.held_hosts.none_may_pass else rights

    @contextmanager
    def passing_no_hold(self) -> Iterator[None]:
        """Inside, all work must respect the holds that it could pass."""
        with Trial(self.pool) as trial:
            trial.set(self.held_hosts, none_may_pass=True)
            yield

    def passes_kept(self, tasks: Sequence[Task]) -> bool:
        """Whether they may use room that is kept for guarantees. This costs far less than all their `rights`."""
        return may_use_kept_room(tasks[0], self.keep_room().unused)

    def binding(self, rights: Rights, fences: int) -> int:
        """The fences, less those that keep nothing from such work."""
        if not self.held_hosts.bind(rights):
            fences &= ~HELD
        if rights.passes_kept:
            fences &= ~KEPT
        if not rights.group.labelled_ceilings:
            fences &= ~CEILINGS
        return fences

    def headroom(self, rights: Rights, node: Group, key: str, limit: int, fences: int) -> int:
        """What such work may still take under a ceiling."""
        left = limit - node.used[key]
        if fences & HELD:
            left -= held_under_ceiling(self.pool, rights, node, key)
        if fences & KEPT and not rights.passes_kept:
            left -= self.keep_room().withheld_under_ceiling(rights.group, node, key)
        return left

    def blocks(self, task: Task, fences: int) -> Iterator[Block]:
        """The hosts that one task must keep off."""
        pool = self.pool
        gang = self.gang_of(task)
        rights = self.rights(gang)
        yield from ceilings.blocks(pool, task, self._headrooms_of(rights, [task], fences))
        fences = self.binding(rights, fences)
        if fences & KEPT and shut_others_out([task]):
            yield Block("held", self._around_kept_room(task, rights))
        if fences & (HELD | KEPT):
            held = np.zeros(pool.hosts.slots, np.bool_)
            kernel.mark_short(*self._allowance(rights, fences), pool.room.ask(task.shape), held)
            if fences & HELD and has_far_reaching_rule(task):
                held |= in_a_holders_way(pool, task, len(gang), self.held_hosts.all_closed_to(rights))
            yield Block("held", held)

    def headrooms(self, tasks: Sequence[Task], fences: int) -> list[Headroom]:
        """The ceilings that some choice of hosts could take the tasks over, with the least that any has left."""
        if not (fences & CEILINGS and (self.pool.labelled.parts or self.pool.rules.members)):
            return []
        least: dict[tuple[Group, str], int] = {}
        for together in by_work(tasks).values():
            if ceilings.turning_on_hosts(together[0].group, tasks):
                for node, key, left in self._headrooms_of(self.rights(together), tasks, fences):
                    least[node, key] = min(left, least.get((node, key), PLENTY))
        return ceilings.within_reach(self.pool, tasks, [Headroom(*ceiling, left) for ceiling, left in least.items()])

    def closed_hosts(self, tasks: Sequence[Task], headrooms: list[Headroom], fences: int) -> dict[Task, Mask]:
        """For the tasks that have any, the hosts where one alone would be over a ceiling, or shut kept room off."""
        may_shut_kept_room = bool(fences & KEPT and self.kept) and shut_others_out(tasks)
        if not (headrooms or may_shut_kept_room):
            return {}
        closed: dict[Task, Mask] = {}
        for together in by_work(tasks).values():
            by_request = {}
            for task in one_of_each(together):
                masks = [where for _, where in ceilings.blocks(self.pool, task, headrooms)]
                if may_shut_kept_room and shut_others_out([task]) and not self.passes_kept(together):
                    masks.append(self._around_kept_room(task, self.rights(together)))
                if any(mask.any() for mask in masks):
                    by_request[task.shape] = np.logical_or.reduce(masks)
            closed.update((task, by_request[task.shape]) for task in together if task.shape in by_request)
        return closed

    def _headrooms_of(self, rights: Rights, tasks: Sequence[Task], fences: int) -> list[Headroom]:
        if not fences & CEILINGS:
            return []
        return [
            Headroom(node, key, max(self.headroom(rights, node, key, limit, fences), 0))
            for node, key, limit in ceilings.turning_on_hosts(rights.group, tasks)
        ]

    def _around_kept_room(self, task: Task, rights: Rights) -> Mask:
        """The hosts from which its exclusivity would shut other groups out of the room that is kept for them."""
        slots, withheld, _ = self._allowance(rights, KEPT)
        is_kept = self.pool.hosts.mask(slots[(withheld[:, CPU:] > 0).any(axis=1)])
        return ceilings.over_its_domains(self.pool, task, is_kept.astype(np.int64)) > 0

    @contextmanager
    def confining(self, tasks: Sequence[Task], fences: int) -> Iterator[None]:
        """Inside, hosts have free only what all of these tasks may use, so that a search need know none of this."""
        slots, amounts = self._off_limits(tasks, fences)
        with Trial(self.pool) as trial:
            trial.withhold(slots, amounts)
            yield

    def _off_limits(self, tasks: Sequence[Task], fences: int) -> tuple[Ints, Ints]:
        """The hosts with free room that some of these tasks may not use, and a row of that room for each."""
        pool = self.pool
        allowed = pool.room.rows.copy()  # by slot. It begins as all that is free, and each fence takes some away.
        is_limited = np.zeros(len(allowed), np.bool_)
        # Each piece of work has rights of its own, and a host allows the least that it would allow any of them.
        for together in by_work(tasks).values():
            rights = self.rights(together)
            binding = self.binding(rights, fences)
            if binding & (HELD | KEPT):  # what holders and guarantees need of a host
                slots, _, left = self._allowance(rights, binding)
                allowed[slots] = np.minimum(allowed[slots], np.maximum(left, 0))
                is_limited[slots] = True
            if binding & HELD:  # whole hosts, from which a rule would bar a holder
                for task in filter(has_far_reaching_rule, one_of_each(together)):
                    in_the_way = in_a_holders_way(pool, task, len(tasks), self.held_hosts.all_closed_to(rights))
                    allowed[in_the_way] = np.minimum(allowed[in_the_way], 0)
                    is_limited |= in_the_way
        (slots,) = is_limited.nonzero()
        off_limits = pool.room.rows[slots] - allowed[slots]
        has_some = off_limits[:, CPU:].any(axis=1)
        return slots[has_some], off_limits[has_some]

    def _allowance(self, rights: Rights, fences: int) -> tuple[Ints, Ints, Ints]:
        """The slots with one of these fences, in order; on each, what such work must leave free; and what is left."""
        room = self.pool.room
        is_fenced = room.rows[:, FENCES] & (fences & (HELD | KEPT)) != 0
        if fences & HELD:
            for claim in self.held_hosts.priority_holds_against(rights):
                is_fenced[self.pool.holds.by_priority.needs[claim.id].slots] = True
        (slots,) = is_fenced.nonzero()
        withheld, left = np.zeros((2, len(slots), room.rows.shape[1]), np.int64)
        if fences & KEPT:
            self.keep_room().withhold(rights.group, slots, withheld)
        if fences & HELD:
            self.held_hosts.withhold(rights, slots, withheld)
        kernel.find_left(room.rows, room.devices, slots, withheld, left)
        return slots, withheld, left

    def gang_of(self, task: Task) -> list[Task]:
        job = task.starts_with
        return self.pool.tasks_of(job) if job else [task]

    # What follows from the places that some work has found

    def takes_held_hosts_from_guarantees(self, tasks: Sequence[Task], places: Sequence[Place]) -> bool:
        """Whether the places are on held hosts, and other groups' guarantees need those hosts.

        What is kept stays off held hosts, so as not to be in a holder's way. Yet it has the first claim on them.
        """
        return any(slot in self.pool.holds.on_slot for slot, _ in places) and self.do_guarantees_need(tasks, places)

    def do_guarantees_need(self, tasks: Sequence[Task], places: Sequence[Place]) -> bool:
        """Whether other groups' guarantees need these places, even if they could have all that is held."""
        if not self.kept or self.passes_kept(tasks):
            return False
        return not could_be_kept_elsewhere(self.pool, tasks, places, avoiding_holds=False)

    def kept_room_is_outdated_for(self, tasks: Sequence[Task], places: Sequence[Place]) -> bool:
        """Whether work beyond its guarantee would take room that is kept for a part of it which has since been used."""
        kept_room = self.keep_room()
        if tasks[0].terms.preemptible or not any(self._is_kept(slot) for slot, _ in places):
            return False
        return kept_room.has_been_used_by(tasks[0].group) and not self.rights(tasks).guarantee

    def took_kept_room(self, tasks: Sequence[Task]) -> bool:
        """Whether the tasks of some work that has just been placed took room that was kept for another group."""
        kept_room = self.keep_room()
        if tasks[0].terms.preemptible:
            return False
        if shut_others_out(tasks):
            return True  # or its own group's, on any host of its domains
        slots = list(filter(self._is_kept, [task.slot for task in tasks]))
        return bool(slots) and kept_room.is_overdrawn_on(slots, tasks[0].group)

    def borrows(self, tasks: Sequence[Task], places: Sequence[Place]) -> bool:
        """Whether preemptible work could take these places only because a holder can evict it."""
        rights = self.rights(tasks)._replace(may_borrow_held=False)
        return self._needs_held_quota(tasks, rights) or self._needs_held_room(tasks, places, rights)

    def passes_a_hold(self, tasks: Sequence[Task], places: Sequence[Place]) -> bool:
        """Whether the work may have these places only by a right to pass holds."""
        if not any(self.pool.holds.has_host(slot) for slot, _ in places):
            return False
        return self._needs_held_room(tasks, places, self.rights(tasks)._replace(may_pass=False))

    def _needs_held_quota(self, tasks: Sequence[Task], rights: Rights) -> bool:
        amounts = with_labelled_keys(self.pool, demand(tasks))
        for node, key, limit in rights.group.ceilings:
            asked = amounts.get(key, 0)
            is_held = self.pool.holds.are_on_quota(node.path)
            if asked and is_held and asked > self.headroom(rights, node, key, limit, HELD):
                return True
        return False

    def _needs_held_room(self, tasks: Sequence[Task], places: Sequence[Place], rights: Rights) -> bool:
        pool = self.pool
        on_held = [(task, slot) for task, (slot, _) in zip(tasks, places, strict=True) if pool.holds.has_host(slot)]
        if not (on_held and self.held_hosts.bind(rights)):
            return False
        slots, withheld, left = self._allowance(rights, HELD)
        asked = np.zeros_like(left)
        row_of = {slot: row for row, slot in enumerate(slots.tolist())}
        for task, slot in on_held:
            if slot in row_of:  # else it is held only from another group's work
                asked[row_of[slot]] += pool.room.ask(task.shape)
        is_short = (asked > left) & (asked > 0) & (withheld > 0)
        return bool(is_short[:, CPU:].any())

    def _is_kept(self, slot: int) -> bool:
        return bool(self.pool.room.rows.item(slot, FENCES) & KEPT)
