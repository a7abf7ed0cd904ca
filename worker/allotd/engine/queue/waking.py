"""Follows what changes in the pool, and says which lines are worth another try.

The invariant: the first work of a line that sleeps cannot be placed, and the line's reason is true.
"""

from collections.abc import Iterable

import numpy as np

from allotd.engine.queue.lines import NO_LINES, Line, Lines
from allotd.engine.reserve.enforce.ceilings import turning_on_hosts
from allotd.engine.timers import Timers
from allotd.kernels.accounts import ROOT
from allotd.kernels.compiler import bound
from allotd.kernels.queue import waking as kernel
from allotd.kernels.queue.lines import ANY_CHANGE, AWAKE, HEADROOM, NEW_HOST, NEW_QUOTA, PAUSE, ROOM, VACANT
from allotd.kernels.rows import Floats, Ints
from allotd.messages.codes import WaitReason
from allotd.state.pool import Pool
from allotd.state.work import after

ANY_HOST = -2  # as a line's large host: a change to any host may change its reason
_WAITS_FOR: dict[WaitReason, int] = {
    "NO_QUOTA": NEW_QUOTA,
    "QUOTA_TOO_SMALL": NEW_QUOTA,
    "NO_MATCHING_HOST": NEW_HOST,
    "NO_HOST_LARGE_ENOUGH": NEW_HOST,
    "QUOTA_EXCEEDED": HEADROOM,
    "INSUFFICIENT_RESOURCES": ROOM,
    "RULES_UNSATISFIED": ANY_CHANGE,
    "HELD_FOR_OTHERS": ANY_CHANGE,
    "SEARCH_LIMIT": PAUSE,
}
# The kernel cannot see the ceilings that turn on the choice of hosts, so work under one is woken more often.
_UNDER_AN_UNSEEN_CEILING = _WAITS_FOR | {
    "QUOTA_TOO_SMALL": NEW_HOST,
    "QUOTA_EXCEEDED": ANY_CHANGE,
    "INSUFFICIENT_RESOURCES": ANY_CHANGE,
}
_FIRST_PAUSE = 1.0  # seconds
_LONGEST_PAUSE = 60.0
_MOMENT = 0.001


class Waking:
    def __init__(self, pool: Pool, lines: Lines, timers: Timers, hosts_interact: bool) -> None:
        """If `hosts_interact`, as they may for a plug-in, a change to one host can change the verdict on another."""
        self._pool = pool
        self._lines = lines
        self._hosts_interact = hosts_interact

        self.changed_at = 1  # a clock that ticks at every change
        self.loosened_at = 1  # when room last grew, on that clock
        self._picked_at = 0  # when the lines were last looked at
        self._charges_seen = 0  # how many charges to accounts there had been by then
        self._picked_time = pool.time  # and the pool's time then
        self._hosts_with_more_room: set[int] = set()  # since the passes last came to rest
        self._changed_hosts: set[int] = set()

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

    def note_room(self, slots: Iterable[int]) -> None:
        self._hosts_with_more_room.update(slots)
        self.note_loosened()

    def note_host(self, slot: int) -> None:
        self._changed_hosts.add(slot)
        self.note_room([slot])

    def wake(self, lines: Iterable[Line]) -> None:
        self._lines.table.waits_for[[line.row for line in lines]] = AWAKE

    def put_to_sleep(self, line: Line, reason: WaitReason, large_host: int) -> None:
        """Notes what the line waits for, which follows from its reason. A change to `large_host` wakes it too."""
        table = self._lines.table
        has_unseen_ceilings = line.group.ceilings and turning_on_hosts(line.group, self._pool.tasks_of(line.head))
        waits_for = (_UNDER_AN_UNSEEN_CEILING if has_unseen_ceilings else _WAITS_FOR)[reason]
        table.waits_for[line.row] = waits_for
        table.tried[line.row] = self.changed_at
        table.large_host[line.row] = large_host
        line.reason = reason
        if waits_for == PAUSE:
            line.pause = min(2 * line.pause, _LONGEST_PAUSE) if line.pause else _FIRST_PAUSE
            line.retry_at = after(self._pool.time, line.pause)
            self._paused.add(line)

    def pick(self) -> Ints:
        """The rows of the lines that the changes could help, or give another reason."""
        rows = self._pick() if self._lines.by_row else NO_LINES
        self._picked_at = self.changed_at
        self._changed_hosts.clear()
        return rows

    def come_to_rest(self) -> None:
        """Forgets which hosts have gained room. Call it once every line has been tried against that room."""
        self._hosts_with_more_room.clear()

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
        self._changed_hosts.clear()
        self.note_loosened()

    def _pick(self) -> Ints:
        self._wake_for_changed_hosts()
        self._wake_for_maintenance()
        self._wake_after_pauses()

        table = self._lines.table
        accounts = self._pool.groups.accounts.table
        columns = accounts.used.shape[1]
        gained = np.fromiter(self._hosts_with_more_room, np.int64, len(self._hosts_with_more_room))
        free = kernel.FreeRoom(self._pool.room.rows, gained, np.empty(columns, np.int64), np.empty(columns, np.int64))
        changes = kernel.Changes(self.changed_at, self.loosened_at, self._charges_seen)
        self._charges_seen = accounts.charged_at.item(ROOT)
        rows = np.empty(len(table.tried) + 1, np.int64)
        scratch = np.empty(len(accounts.parent), np.int64)
        count = bound(kernel.pick_lines, table, accounts, free, changes, scratch, rows)()
        return rows[:count]

    def _wake_for_changed_hosts(self) -> None:
        """Wakes the lines that wait for a new host, and those whose large host has changed."""
        if not self._changed_hosts:
            return
        table = self._lines.table
        has_changed = np.zeros(self._pool.hosts.slots - ANY_HOST, np.bool_)  # with two more, for the indexes below 0
        has_changed[[*self._changed_hosts, ANY_HOST]] = True
        is_concerned = self._hosts_interact | (table.waits_for == NEW_HOST) | has_changed[table.large_host]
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
