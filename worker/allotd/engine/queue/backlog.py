"""All the work that waits, and the one owner of when it is tried again.

New work is tried once before it is parked in a line. A line then sleeps until a change concerns it; whoever changes the
pool says what it did through a `note_` method. The invariant: the first work of a sleeping line cannot be placed, and
the line's reason is true. It can all be rebuilt from the pool.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from allotd.engine.queue.lines import Line, Lines, likeness
from allotd.engine.queue.turns import Turns
from allotd.engine.timers import Timers
from allotd.kernels.accounts import ROOT
from allotd.kernels.compiler import bound
from allotd.kernels.queue import sift
from allotd.kernels.queue.sift import ANY_CHANGE, AWAKE, DISPLACED, NEW_HOST, PAUSE, USUAL, VACANT
from allotd.kernels.rows import Floats, Ints
from allotd.messages.codes import WaitReason
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import WAITING, Task, Work, after

ANY_HOST = -2  # as a witness: a change to any host may change the reason
_WAITS_FOR: dict[WaitReason, int] = {
    "NO_QUOTA": sift.NEW_QUOTA,
    "QUOTA_TOO_SMALL": sift.NEW_QUOTA,
    "NO_MATCHING_HOST": NEW_HOST,
    "NO_HOST_LARGE_ENOUGH": NEW_HOST,
    "QUOTA_EXCEEDED": sift.HEADROOM,
    "INSUFFICIENT_RESOURCES": sift.ROOM,
    "RULES_UNSATISFIED": ANY_CHANGE,
    "HELD_FOR_OTHERS": ANY_CHANGE,
    "SEARCH_LIMIT": PAUSE,
}
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_NO_TURN = None, None
_MOMENT = 0.001
_FEW_LINES = 16  # so few are all tried, which lets a small round rearrange for each
_LINES_SIFTED_PER_TRY = 16_000


class Backlog:
    def __init__(self, pool: Pool, timers: Timers, hosts_interact: bool) -> None:
        self._pool, self._hosts_interact = pool, hosts_interact
        self.lines = Lines(pool)  # for others only to read
        self.parked: dict[Work, Line] = {}  # likewise
        self.turns = Turns(pool, self.lines)
        self._arrivals: list[Work] = []
        self._unanswered: list[Work] = []  # parked, and perhaps owed a reason
        self._rediagnosed: set[Line] = set()
        self._unsettled_moves: set[int] = set()
        self._next_in_line: Line | None = None
        self._paused: set[Line] = set()  # not yet on the timer
        self._retries = timers.add(self._retry_time)
        self._maintenance, self._looked_at = timers.add_alarm(), pool.time
        self._changed = self._loosened = 1  # a clock that ticks at every change, and when room last grew
        self._sifted = 0  # and when the lines were last looked at
        self._charges_seen = 0  # then
        self._opened: set[int] = set()  # the slots that gained room since the passes last came to rest
        self._redescribed: set[int] = set()
        self._woken = self._misses = self._false_hopes = 0  # in this pass

    # What has changed

    def add(self, work: Work) -> None:
        """It has begun to wait."""
        self._arrivals.append(work)

    def add_move(self, task: Task) -> None:
        """It runs, and must go to another host."""
        if task not in self.parked:
            self._wake([self._park(task)])
            self.note_changed()

    def take_unsettled_moves(self) -> set[int]:
        """The slots of running tasks that were withdrawn, and may still have to move."""
        taken, self._unsettled_moves = self._unsettled_moves, set()
        return taken

    def withdraw(self, work: Work) -> None:
        """Waiting work is about to change or end. If it still waits afterwards, it is tried as new."""
        if self._unpark(work) is not None and work.running:
            self._wake(self.lines.by_group[work.group])  # the next in its line may have been set aside with it
        if isinstance(work, Task) and work.started:
            self._unsettled_moves.update(task.slot for task in self._pool.tasks_of(work) if task.slot >= 0)
        self._arrivals.append(work)
        self.note_loosened()  # a quorum counts waiting members too

    def note_changed(self) -> None:
        self._changed += 1

    def note_loosened(self) -> None:
        self._loosened = self._changed = self._changed + 1

    def note_room(self, slot: int) -> None:
        self._opened.add(slot)
        self._loosened = self._changed = self._changed + 1

    def note_host(self, slot: int) -> None:
        """It has changed in more than its load."""
        self._redescribed.add(slot)
        self.note_room(slot)

    def note_quota(self, top: Group) -> None:
        for group in top.subtree() if self.parked else ():
            self._wake(self.lines.by_group.get(group, ()))
        self.note_loosened()

    # Passes

    def wake(self) -> bool:
        """Begin a pass over all that the changes could help, or give another reason. Returns whether there is any.

        While any of it is urgent, the pass is over the most urgent alone.
        """
        claims, parked = self._pool.holds.claims, self.parked
        new: list[Work] = []
        for work in dict.fromkeys(self._arrivals):
            if work.state != WAITING:
                continue
            if work.displaced or (claims and work.id in claims):
                self._wake([self._park(work)])
            elif not (parked and work in parked):
                new.append(work)
        self._arrivals = []
        self.turns.add(new)
        rows = self._sift() if self.parked else np.empty(0, np.int64)
        self._sifted, self._woken, self._misses, self._false_hopes = self._changed, len(rows), 0, 0
        self._redescribed.clear()
        if 0 < len(rows) <= _FEW_LINES:
            self.lines.table.waits_for[rows] = AWAKE  # even if the pass ends before their turn
        if not (len(rows) or any(self.turns.arrivals.values())):
            self._opened.clear()
            return False
        urgencies = self.lines.table.urgency[rows]
        most = min(int(urgencies.max(initial=USUAL)), DISPLACED)
        self.turns.line_up(rows[urgencies >= most] if most else rows, with_arrivals=not most)
        return True

    def in_turn(self, rows: Ints | None = None, streak: Callable[[], int] | None = None) -> Iterator[Work]:
        """The work of the pass, or else of these lines. Call `take` and `served` for what is placed.

        The pass ends when room has grown and the turn moves on, so that the room goes to whoever is first. Until
        room has grown, `streak` may take turns in between, and says how many tasks it placed.
        """
        lines, parked, turns = self.lines, self.parked, self.turns
        if rows is not None:
            self._woken = self._misses = self._false_hopes = 0
            turns.line_up(rows, with_arrivals=False)
        pending = iter(turns)
        while True:
            if streak and turns.has_arrivals and self._loosened <= self._sifted:
                self._changed += streak()
            work, line = next(pending, _NO_TURN)
            if work is None:
                return
            if line is None:
                if work.state != WAITING or (parked and work in parked):
                    continue
                like = lines.like(work) if work.group in lines.by_group else None
                if like is not None and like.head.arrival < work.arrival:
                    self._join(work, like)
                    continue
            leaf, misses = turns.leaf, self._misses
            yield work
            if self._loosened > self._sifted and (turns.leaf != leaf or self._misses > misses):
                return
            if self._false_hopes and self._has_little_hope():
                return

    def in_rank(self, rows: Ints) -> Iterator[Line]:
        """These lines, in the order of their turns, if none were placed."""
        self.turns.line_up(rows, with_arrivals=False)
        return (line for _, line in self.turns if line)

    def first_group(self) -> Group | None:
        """The one whose turn is next, of those with work that waits only for room or quota."""
        line = next(self.in_rank(np.flatnonzero(self.lines.table.waits_for >= sift.HEADROOM)), None)
        return line.group if line else None

    def take(self, work: Work) -> None:
        """The work whose turn it is has found a place."""
        self._changed += 1
        self._next_in_line = line = self._unpark(work) if self.parked else None
        if line is not None and self.lines.table.waits_for.item(line.row) == PAUSE:
            self._wake([line])

    def served(self, ask: Ints) -> None:
        """And now occupies it."""
        line = self._next_in_line
        self.turns.served(line if line is not None and len(line) else None, ask)

    def set_aside(self, work: Work) -> None:
        """Its line sleeps until `wake_work` is called."""
        self.lines.table.waits_for[self.parked[work].row] = sift.NEW_QUOTA

    def wake_work(self, work: Work) -> None:
        if line := self.parked.get(work):
            self._wake([line])
            self.note_changed()

    def put_to_sleep(self, work: Work, reason: WaitReason, witness: int) -> None:
        line = self._park(work)
        table, row, waits_for = self.lines.table, line.row, _WAITS_FOR[reason]
        if work.group.labelled_ceilings and reason != "NO_QUOTA" and waits_for not in (NEW_HOST, PAUSE):
            waits_for = sift.NEW_HOST if reason == "QUOTA_TOO_SMALL" else ANY_CHANGE  # sifting cannot see those
        self.lines.note_change(line)
        self._false_hopes += table.waits_for.item(row) in (sift.ROOM, sift.HEADROOM)
        table.waits_for[row], table.tried[row], table.witness[row] = waits_for, self._changed, witness
        if waits_for == PAUSE:
            line.pause = min(2 * line.pause, _LONGEST_PAUSE) or _FIRST_PAUSE
            line.retry_at = after(self._pool.time, line.pause)
            self._paused.add(line)
        line.reason = reason
        if reason != line.announced and not work.running:
            self._rediagnosed.add(line)
        self._misses += 1

    def end_round(self) -> None:
        """Line up the new work that has not had its turn."""
        for work in (*self.turns.end_round(), *self._arrivals):
            if work.state == WAITING:
                self._park(work)
        self._arrivals.clear()
        self._maintenance.set(None)
        if self._pool.hosts.planned:
            _, too_late = self._too_late_for_planned_hosts()
            self._maintenance.set(too_late[too_late > self._pool.time].min(initial=np.inf))

    def forget(self) -> None:
        """Come to the state of a backlog that was just built from the pool."""
        self.end_round()
        self._wake(self.lines.by_row.values())
        for line in self.lines.by_row.values():
            line.forget()
        for pending in (self._rediagnosed, self._opened, self._redescribed):
            pending.clear()
        self.note_loosened()

    @property
    def loosened_at(self) -> int:
        return self._loosened

    @property
    def has_work_to_retry(self) -> bool:
        return bool(self.parked and (self._rediagnosed or self._changed > self._sifted or self._arrivals))

    # For those who answer and hold

    def line_of(self, work: Work) -> Line | None:
        return self.parked.get(work)

    def take_unanswered(self) -> list[Work]:
        taken, self._unanswered = self._unanswered, []
        return taken

    def take_rediagnosed(self) -> set[Line]:
        taken, self._rediagnosed = self._rediagnosed, set()
        return {line for line in taken if line.reason != line.announced}

    def note_announced(self, line: Line, reason: WaitReason | None) -> None:
        """None: it is to be announced again once the pool settles, even if it sleeps on."""
        line.announced = reason
        if reason is None:
            self._rediagnosed.add(line)

    def note_hopeless(self, line: Line, circumstances: Hashable) -> None:
        line.hopeless = circumstances

    @property
    def has_lines_over_quota(self) -> bool:
        return bool((self.lines.table.waits_for == sift.HEADROOM).any())

    def _park(self, work: Work) -> Line:
        if (line := self.parked.get(work)) is None:
            key = likeness(self._pool, work)
            self._join(work, line := self.lines.by_key.get(key) or self.lines.open(key, work))
            self.turns.close(work.group.leaf)  # its like must now stand behind it
        return line

    def _join(self, work: Work, line: Line) -> None:
        line.insert(work)
        self.parked[work] = line
        if not work.running:
            self._unanswered.append(work)
        self.lines.note_change(line)

    def _unpark(self, work: Work) -> Line | None:
        """Returns its line, if that has more in it."""
        if (line := self.parked.pop(work, None)) is None:
            return None
        line.remove(work)
        if len(line):
            self.lines.note_change(line)
            return line
        self.lines.close(line)
        self._rediagnosed.discard(line)
        return None

    def _wake(self, lines: Iterable[Line]) -> None:
        self.lines.table.waits_for[[line.row for line in lines]] = AWAKE

    def _sift(self) -> Ints:
        pool = self._pool
        self.lines.follow_columns()
        table, accounts = self.lines.table, pool.groups.accounts.table
        if self._redescribed:
            changed = np.zeros(pool.hosts.slots - ANY_HOST, np.bool_)
            changed[[*self._redescribed, ANY_HOST]] = True
            concerned = self._hosts_interact | (table.waits_for == NEW_HOST) | changed[table.witness]
            table.waits_for[concerned & (table.waits_for != VACANT)] = AWAKE
        if pool.hosts.planned and self._looked_at < pool.time:
            limited, times = self._too_late_for_planned_hosts()
            table.waits_for[limited[((self._looked_at < times) & (times <= pool.time)).any(axis=1)]] = AWAKE
        self._looked_at = pool.time
        self._watch_pauses()
        while line := self._retries.first_due(pool.time):
            self._wake([line])
        room, rows = np.empty((2, accounts.used.shape[1]), np.int64), np.empty(len(table.tried) + 1, np.int64)
        sift.most_room(pool.room.rows, np.fromiter(self._opened, np.int64), room[sift.MOST])
        clocks, calm = sift.Clocks(self._changed, self._loosened, self._charges_seen), np.empty_like(accounts.parent)
        self._charges_seen = accounts.charged_at.item(ROOT)
        return rows[: bound(sift.sift, table, accounts, pool.room.rows, room, clocks, calm, rows)()]

    def _too_late_for_planned_hosts(self) -> tuple[Ints, Floats]:
        """The lines with a time limit, and from when each could not end before each planned maintenance."""
        table, plans = self.lines.table, np.unique(list(self._pool.hosts.planned.values()))
        rows = np.flatnonzero((table.limit < np.inf) & (table.waits_for > sift.NEW_QUOTA))
        return rows, (plans - table.limit[rows, None] + _MOMENT).round(6)

    def _has_little_hope(self) -> bool:
        """Whether it would cost less to sift the lines again, against the room that is left, than to try them all."""
        return self._woken > _FEW_LINES and self._false_hopes * _LINES_SIFTED_PER_TRY >= len(self.lines.by_row)

    def _watch_pauses(self) -> None:
        """A search that ran out of steps is tried again after its pause, but only if room has grown since."""
        if not self._paused:
            return
        self._paused = {line for line in self._paused if len(line) and line.reason == "SEARCH_LIMIT"}
        for line in [line for line in self._paused if self._retry_time(line) is not None]:
            self._retries.watch(line, line.head.arrival)
            self._paused.remove(line)

    def _retry_time(self, line: Line) -> float | None:
        table = self.lines.table
        deserves_retry = len(line) and table.waits_for[line.row] == PAUSE and table.tried[line.row] < self._loosened
        return line.retry_at if deserves_retry else None
