"""Follows what changes in the pool, and says which lines are worth another try.

The invariant: the first work of a line that sleeps cannot be placed, and the line's reason is true.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.queue import watches
from allotd.engine.queue.lines import NO_LINES, Line, Lines
from allotd.engine.queue.watched import Watched
from allotd.engine.queue.watches import Watch
from allotd.engine.reserve.enforce.ceilings import turning_on_hosts
from allotd.engine.timers import Timers
from allotd.kernels.accounts import ROOT
from allotd.kernels.compiler import bound
from allotd.kernels.queue import waking as kernel
from allotd.kernels.queue.lines import AWAKE, HEADROOM, NEW_HOST, NEW_QUOTA, OBSTACLE, PAUSE, ROOM, VACANT
from allotd.kernels.queue.watches import ANY_CHANGE, COUNTED, HAS_CEILINGS, HAS_OWN_KEPT, LEAVES_KEPT, OVER_A_CEILING
from allotd.kernels.rows import PLENTY, Floats, Ints
from allotd.messages.codes import WaitReason
from allotd.state.groups import Group
from allotd.state.rules import key_in, rules_of, shut_others_out
from allotd.state.work import Job, Task, Work, after, one_of_each

ANY_HOST = -2  # as a line's large host: a change to any host may change its reason
_WAITS_FOR: dict[WaitReason, int] = {
    "NO_QUOTA": NEW_QUOTA,
    "QUOTA_TOO_SMALL": NEW_QUOTA,
    "NO_MATCHING_HOST": NEW_HOST,
    "NO_HOST_LARGE_ENOUGH": NEW_HOST,
    "QUOTA_EXCEEDED": HEADROOM,
    "INSUFFICIENT_RESOURCES": ROOM,
    "RULES_UNSATISFIED": OBSTACLE,
    "HELD_FOR_OTHERS": OBSTACLE,
    "SEARCH_LIMIT": PAUSE,
}
_MAY_WATCH = OBSTACLE, HEADROOM, NEW_HOST  # lines that wait for these may have subscribed to rules or groups
_FIRST_PAUSE = 1.0  # seconds
_LONGEST_PAUSE = 60.0
_MOMENT = 0.001


class Diagnosis(NamedTuple):
    """Why a try failed."""

    reason: WaitReason
    large_host: int = -1  # the slot of a host that is large enough, and whose loss could change the reason
    steps: int = 0
    is_by_search: bool = False  # the reason is that of a search, and not of amounts and quotas alone
    was_refused: bool = False  # there was a place, but other groups' guarantees would have been the worse for it


class Waking:
    def __init__(self, finder: Finder, lines: Lines, timers: Timers) -> None:
        pool = finder.pool
        self._pool = pool
        self._finder = finder
        self._lines = lines
        self._watched = Watched(finder, lines)
        self._watchers: dict[Hashable, set[Line]] = {}  # by subject; some may have woken or closed since

        self.changed_at = 1  # a clock that ticks at every change
        self.loosened_at = 1  # when room last grew, on that clock
        self._holds_eased_at = 1
        self._holds_seen = pool.holds.version
        self._picked_at = 0  # when the lines were last looked at
        self._charges_seen = 0  # how many charges to accounts there had been by then
        self._picked_time = pool.time  # and the pool's time then
        self._hosts_with_more_room: set[int] = set()  # since the passes last came to rest
        self._freed_hosts: set[int] = set()  # since the lines were last looked at, as are the next two
        self._changed_hosts: set[int] = set()
        self._charged_groups: set[Group] = set()  # in which tasks have taken or left a place

        self._paused: set[Line] = set()  # not yet on the timer
        self._retries = timers.add(self._retry_time)
        self._maintenance = timers.add_alarm()

    @property
    def has_changed(self) -> bool:
        """Whether anything has changed since the lines were last looked at."""
        return self.changed_at > self._picked_at

    @property
    def room_has_grown(self) -> bool:
        """Whether room has grown since the lines were last looked at."""
        return self.loosened_at > self._picked_at

    def note_changed(self) -> None:
        self.changed_at += 1

    def note_loosened(self) -> None:
        self.changed_at += 1
        self.loosened_at = self.changed_at

    def note_holds_eased(self) -> None:
        self.note_loosened()
        self._holds_eased_at = self.changed_at

    def note_room(self, slots: Iterable[int]) -> None:
        self._freed_hosts.update(slots)
        self.note_loosened()

    def note_use(self, tasks: Sequence[Task]) -> None:
        """These tasks have taken a place, or are about to leave one."""
        if not (self._watchers or self._watched.flags & HAS_CEILINGS):
            return
        self._charged_groups.update([task.group for task in tasks])
        payers = self._pool.shut_out.payers
        if payers:  # the rest of an exclusive domain may count as the use of any group that has a member there
            paths = {payers[task.slot].path for task in tasks if task.slot in payers}
            for top in {self._pool.groups.by_path[path].lineage[-1] for path in paths}:
                self._charged_groups.update(top.subtree())
        self._wake_watchers(key for task in tasks if task.shape.rules for key in rules_of(task))

    def note_member(self, work: Work) -> None:
        """Waiting work has come, or is about to change or go. Rules count it, and it may keep its group in being."""
        if not self._watchers:
            return
        self._charged_groups.add(work.group)
        if isinstance(work, Job):
            top = work.group.lineage[-1].path
            rules = [rule for part in work.parts.values() for rule in part.request.rules]
            self._wake_watchers(key_in(rule, top, work.id) for rule in rules)
        else:
            self._wake_watchers(rules_of(work))

    def note_host(self, slot: int) -> None:
        self._changed_hosts.add(slot)
        self.note_room([slot])

    def wake(self, lines: Iterable[Line]) -> None:
        self._lines.table.waits_for[[line.row for line in lines]] = AWAKE

    def put_to_sleep(self, line: Line, diagnosis: Diagnosis) -> None:
        """Notes what the line waits for, which follows from why its try failed."""
        table = self._lines.table
        tasks = self._pool.tasks_of(line.head)
        waits_for = self._waits_for(line, tasks, diagnosis)
        table.waits_for[line.row] = AWAKE  # until its watch is written
        table.large_host[line.row] = ANY_HOST if watches.may_exceed_a_limit(tasks) else diagnosis.large_host
        if waits_for in (ROOM, OBSTACLE):
            self._begin_watch(line, tasks, diagnosis)
        elif diagnosis.reason in ("QUOTA_EXCEEDED", "QUOTA_TOO_SMALL") and shut_others_out(tasks):
            # It needs no more quota in a fellow member's domain.
            self._subscribe(line, [key for task in one_of_each(tasks) for key in rules_of(task)])
            if waits_for == NEW_HOST and self._pool.shut_out.may_be_joined_by(tasks):
                self._subscribe(line, line.group.lineage[-1:])  # any use under its ceilings decides whether it may join
        table.waits_for[line.row] = waits_for
        table.tried[line.row] = self.changed_at
        line.reason = diagnosis.reason
        if waits_for == PAUSE:
            line.pause = min(2 * line.pause, _LONGEST_PAUSE) if line.pause else _FIRST_PAUSE
            line.retry_at = after(self._pool.time, line.pause)
            self._paused.add(line)

    def pick(self) -> Ints:
        """The rows of the lines that the changes could help, or give another reason."""
        rows = NO_LINES
        if self._lines.by_row:
            rows = self._pick()
        else:
            self._watchers.clear()
        self._picked_at = self.changed_at
        self._freed_hosts.clear()
        self._changed_hosts.clear()
        self._charged_groups.clear()
        return rows

    def come_to_rest(self) -> None:
        """Forgets which hosts have gained room. Call it once every line has been tried against that room."""
        self._hosts_with_more_room.clear()
        if self._watched.flags:
            self._watched.drop_unused_flags()

    def end_round(self) -> None:
        """Sets the alarm for the next time that some line becomes too long to end before a planned maintenance."""
        next_change = None
        if self._pool.hosts.planned:
            _, times = self._too_late_for_planned_hosts()
            next_change = times[times > self._pool.time].min(initial=np.inf)
        self._maintenance.set(next_change)

    def forget(self) -> None:
        self.wake(self._lines.by_row.values())
        self._hosts_with_more_room.clear()
        self._freed_hosts.clear()
        self._changed_hosts.clear()
        self._charged_groups.clear()
        self._watchers.clear()
        self._holds_seen = self._pool.holds.version
        self._watched = Watched(self._finder, self._lines)
        self.note_loosened()

    # Falling asleep

    def _waits_for(self, line: Line, tasks: list[Task], diagnosis: Diagnosis) -> int:
        """HEADROOM is only for the ceilings that the kernel can see. Those that turn on hosts are obstacles."""
        pool = self._pool
        waits_for = _WAITS_FOR[diagnosis.reason]
        if not turning_on_hosts(line.group, tasks):
            return waits_for
        if diagnosis.reason == "QUOTA_TOO_SMALL":
            return NEW_HOST  # one without the label would do
        if waits_for != HEADROOM:
            return waits_for
        is_admitted = pool.groups.accounts.admits(line.group.leaf, self._lines.table.total[line.row])
        if is_admitted or line.head.running or pool.shut_out.may_be_joined_by(tasks):
            return OBSTACLE
        return HEADROOM

    def _begin_watch(self, line: Line, tasks: list[Task], diagnosis: Diagnosis) -> None:
        ranges = watches.headroom_ranges(self._pool, tasks)
        watch = Watch(ANY_CHANGE) if ranges is None else self._watch_for(line, tasks, diagnosis)
        if ranges:
            watch.flags |= HAS_CEILINGS
            self._watched.write_ranges(line.row, ranges)
            watch.any_host |= any(each.highest < PLENTY for each in ranges)  # it matters which have no such label
        if watch.any_host:
            self._lines.table.large_host[line.row] = ANY_HOST
        self._watched.flags |= watch.flags
        if watch.flags & COUNTED:
            self._see_hosts()
        self._watched.write(line.row, tasks, watch, self.changed_at)
        self._subscribe(line, watch.subjects)

    def _subscribe(self, line: Line, subjects: Iterable[Hashable]) -> None:
        for subject in subjects:
            self._watchers.setdefault(subject, set()).add(line)

    def _watch_for(self, line: Line, tasks: list[Task], diagnosis: Diagnosis) -> Watch:
        work = line.head
        if diagnosis.reason == "INSUFFICIENT_RESOURCES":
            return Watch() if work.running else watches.watch_for_room(self._finder, tasks)
        if work.running or diagnosis.was_refused:
            return Watch(ANY_CHANGE)
        if not diagnosis.is_by_search:  # ceilings on a label shut it out of all its hosts, whatever room those have
            return Watch(OVER_A_CEILING, open_hosts=np.zeros(self._pool.hosts.slots, np.bool_))
        return watches.watch_obstacle(self._finder, tasks, diagnosis.reason)

    # Waking

    def _wake_watchers(self, subjects: Iterable[Hashable]) -> None:
        for subject in subjects:
            if subject in self._watchers:
                lines = self._watchers.pop(subject)
                waits_for = self._lines.table.waits_for
                self.wake([line for line in lines if len(line) and waits_for.item(line.row) in _MAY_WATCH])

    def _see_hosts(self) -> None:
        """Has the lines' counts of room follow the hosts. What that finds is a change like any other."""
        gained = self._watched.see_hosts(self._freed_hosts, self._changed_hosts, self.changed_at + 1)
        if gained is not None:
            self.note_changed()
            self._note_gained(gained)

    def _note_gained(self, slots: Collection[int]) -> None:
        self._hosts_with_more_room.update(slots)
        self._watched.arrays.gained_at[list(slots)] = self.changed_at

    def _follow_hosts(self) -> None:
        if self._watched.flags & LEAVES_KEPT:
            self._pool.begin_stage()  # so that the room is kept as the next pass would keep it
        if self._watched.flags & COUNTED:
            self._see_hosts()
        if self._watched.flags & HAS_OWN_KEPT:
            self._charged_groups.update(self._watched.groups_with_more_kept())
        if self._freed_hosts:
            self._note_gained(self._freed_hosts)
        if self._changed_hosts:
            self._watched.arrays.altered_at[list(self._changed_hosts)] = self.changed_at
            self._charged_groups.update(self._lines.by_group)  # what runs there may count under other labels
            self._wake_for_changed_hosts()

    def _follow_groups(self) -> None:
        nodes = {node for group in self._charged_groups for node in group.lineage}
        if self._watched.flags & HAS_CEILINGS:
            for node in nodes:
                self._watched.see_headrooms(node)
        self._wake_watchers(nodes)

    def _pick(self) -> Ints:
        if self._holds_seen != self._pool.holds.version:
            self._holds_seen = self._pool.holds.version
            self.note_changed()
            self._holds_eased_at = self.changed_at
        self._follow_hosts()
        self._follow_groups()
        self._wake_for_maintenance()
        self._wake_after_pauses()

        table = self._lines.table
        accounts = self._pool.groups.accounts.table
        columns = accounts.used.shape[1]
        gained = np.fromiter(self._hosts_with_more_room, np.int64, len(self._hosts_with_more_room))
        free = kernel.FreeRoom(self._pool.room.rows, self._pool.room.lent, gained, *np.empty((3, columns), np.int64))
        changes = kernel.Changes(self.changed_at, self._holds_eased_at, self._charges_seen)
        self._charges_seen = accounts.charged_at.item(ROOT)
        rows = np.empty(len(table.tried) + 1, np.int64)
        scratch = np.empty(len(accounts.parent), np.int64)
        count = bound(kernel.pick_lines, table, self._watched.with_domains(), accounts, free, changes, scratch, rows)()
        return rows[:count]

    def _wake_for_changed_hosts(self) -> None:
        """Wakes the lines that wait for a new host, and those whose large host has changed."""
        table = self._lines.table
        has_changed = np.zeros(self._pool.hosts.slots - ANY_HOST, np.bool_)  # with two more, for the indexes below 0
        has_changed[[*self._changed_hosts, ANY_HOST]] = True
        hosts_interact = bool(self._finder.plugins.constraints)  # a change to one can change a plug-in's verdict on any
        is_concerned = hosts_interact | (table.waits_for == NEW_HOST) | has_changed[table.large_host]
        table.waits_for[is_concerned & (table.waits_for != VACANT)] = AWAKE

    def _wake_for_maintenance(self) -> None:
        """A line's reason can change when it could no longer end before a host goes down."""
        then = self._picked_time
        now = self._pool.time
        self._picked_time = now
        if self._pool.hosts.planned and then < now:
            rows, times = self._too_late_for_planned_hosts()
            has_become_too_late = ((then < times) & (times <= now)).any(axis=1)
            self._lines.table.waits_for[rows[has_become_too_late]] = AWAKE

    def _too_late_for_planned_hosts(self) -> tuple[Ints, Floats]:
        """The lines with a time limit, and from when each could not end before each planned maintenance."""
        table = self._lines.table
        plans = np.unique(list(self._pool.hosts.planned.values()))
        rows = np.flatnonzero((table.limit < np.inf) & (table.waits_for > NEW_QUOTA))
        return rows, (plans - table.limit[rows, None] + _MOMENT).round(6)

    def _wake_after_pauses(self) -> None:
        """A search that ran out of steps is tried again after its pause, but only if room has grown since."""
        for line in list(self._paused):
            if self._retry_time(line) is not None:
                self._retries.watch(line, line.head.arrival)
                self._paused.remove(line)
            elif not len(line) or line.reason != "SEARCH_LIMIT":
                self._paused.remove(line)
        while True:
            due = self._retries.first_due(self._pool.time)
            if not due:
                return
            self.wake([due])

    def _retry_time(self, line: Line) -> float | None:
        """When a paused line is tried again; None if it is not paused, or no room has grown since its try."""
        table = self._lines.table
        is_paused = len(line) and table.waits_for[line.row] == PAUSE
        return line.retry_at if is_paused and table.tried[line.row] < self.loosened_at else None
