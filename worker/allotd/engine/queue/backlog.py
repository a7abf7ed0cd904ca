"""All the work that waits, and the passes in which it is tried.

Work that has just begun to wait is an arrival. It is tried once, and if that fails it joins a line. A line sleeps until
a change concerns it; whoever changes the pool says what it did through a `note_` method. It can all be rebuilt from the
pool.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import cast

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.queue.lines import NO_LINES, Line, Lines, likeness, order
from allotd.engine.queue.turns import Turns
from allotd.engine.queue.waking import Diagnosis, Waking
from allotd.engine.timers import Timers
from allotd.kernels import tasks as task_table
from allotd.kernels.queue.lines import AWAKE, HEADROOM, NEW_QUOTA, OBSTACLE, PAUSE, ROOM, USUAL
from allotd.kernels.queue.waking import keep_most_urgent
from allotd.kernels.rows import Ints
from allotd.messages.codes import WaitReason
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.work import WAITING, Job, Task, Work

_FEW_LINES = 16  # so few are all tried, which lets a small round rearrange for each
_LINES_PICKED_PER_TRY = 16_000  # looking at so many lines takes as long as trying one


class Backlog:
    def __init__(self, finder: Finder, timers: Timers) -> None:
        pool = finder.pool
        self._pool = pool
        self.lines = Lines(pool)  # for others only to read
        self.turns = Turns(pool, self.lines)
        self._waking = Waking(finder, self.lines, timers)
        self._arrivals: list[Work] = []  # since the last pass began
        self._unanswered: list[Work] = []  # in a line, and perhaps owed a reason
        self._rediagnosed: set[Line] = set()  # whose reason may differ from the one that was announced
        self._unsettled_moves: set[int] = set()
        self._line_in_turn: Line | None = None  # of the work that has found a place
        self.pass_is_urgent = False  # if so, the placement loop would place none of its work
        self.has_seen_priorities = False  # until then, nothing can outrank anything
        self._picked = NO_LINES  # the rows that were worth a try when this pass began
        self._deferred: list[Line] = []  # urgent lines that take ordinary turns, until the passes come to rest
        self._lines_in_pass = 0
        self._woken_in_vain = 0  # in this pass
        self._sitting_out: Mask | None = None  # by leaf, the groups that get no more tries in this round

    # What has changed

    def add(self, works: Iterable[Work]) -> None:
        """Notes work that has begun to wait, as arrivals."""
        added = list(works)
        self._arrivals += added
        self.note_priorities(added)

    def note_priorities(self, works: Iterable[Work]) -> None:
        """This work waits, or is about to, and may have a priority that the backlog has not seen."""
        if not self.has_seen_priorities:
            self.has_seen_priorities = any(map(attrgetter("terms.priority"), works))

    def note_priority_holds(self, group: Group) -> None:
        """The group's priority holds have changed, or are about to."""
        self._waking.wake(self.lines.by_group.get(group, ()))
        self.note_loosened()

    def add_move(self, task: Task) -> None:
        """Puts a running task that must go to another host in a line, and wakes that."""
        if not self.line_of(task):
            self.note_priorities([task])
            self._waking.wake([self._join(task)])
            self.note_changed()

    def take_unsettled_moves(self) -> set[int]:
        """The slots of running tasks that were withdrawn, and may still have to move."""
        taken = self._unsettled_moves
        self._unsettled_moves = set()
        return taken

    def withdraw(self, work: Work) -> None:
        """Waiting work is about to change or end. If it still waits afterwards, it is tried as new."""
        line = self._leave(work)
        if work.running:
            if line:  # the next in its line may have been set aside with it
                self._waking.wake(self.lines.by_group[work.group])
            self._unsettled_moves.update(task.slot for task in self._pool.tasks_of(work) if task.slot >= 0)
            self._waking.note_holds_eased()  # it may now end before some hold starts
        self.add([work])
        self.note_members([work])

    def note_changed(self) -> None:
        """Something has changed that could give a line another reason, though it made no room."""
        self._waking.note_changed()

    def note_loosened(self) -> None:
        """Work may now fit that did not, because less is held or kept from it."""
        self._waking.note_holds_eased()

    def note_members(self, works: Iterable[Work]) -> None:
        """Waiting work has come, or is about to change or go. A quorum counts waiting members too."""
        for work in works:
            self._waking.note_member(work)
        self._waking.note_loosened()

    def note_use(self, tasks: Sequence[Task]) -> None:
        """These tasks have taken a place, or are about to leave one."""
        self._waking.note_use(tasks)

    def note_room(self, *slots: int) -> None:
        """These hosts have more room than they had."""
        self._waking.note_room(slots)

    def note_host(self, slot: int) -> None:
        """This host has changed in more than its load."""
        self._waking.note_host(slot)

    def note_quota(self, top: Group) -> None:
        """A quota has changed, so every line of this group and its subgroups is woken."""
        if self.lines.by_row:
            self._waking.wake(line for group in top.subtree() for line in self.lines.by_group.get(group, ()))
        self.note_loosened()

    # Passes

    def begin_pass(self) -> bool:
        """Begins a pass over the arrivals, and the lines that the changes concern. Returns False if there are none.

        While any line is urgent, the pass is over the most urgent alone.
        """
        self._take_in_arrivals()
        rows = self._without_those_sitting_out(self._waking.pick())
        self._lines_in_pass = len(rows)
        self._woken_in_vain = 0
        if not (len(rows) or self.turns.has_arrivals):
            self._waking.come_to_rest()
            self._deferred.clear()
            return False

        table = self.lines.table
        if 0 < len(rows) <= _FEW_LINES:
            table.waits_for[rows] = AWAKE  # even if the pass ends before their turn
        self._picked = rows.copy()
        urgency = table.urgency
        if self._deferred:
            urgency = urgency.copy()
            urgency[[line.row for line in self._deferred if len(line)]] = USUAL
        count, self.pass_is_urgent = keep_most_urgent(urgency, rows)
        self.turns.begin_pass(rows[:count], with_arrivals=not self.pass_is_urgent)
        return True

    def begin_pass_over(self, rows: Ints) -> None:
        """Begins a pass over just these lines."""
        self._lines_in_pass = 0
        self.turns.begin_pass(rows, with_arrivals=False)

    def take_turn(self) -> tuple[Work | None, bool]:
        """The work whose turn it is, or None when the pass is over; and whether it needs a try.

        An arrival needs none if older work like it stands in a line. Call `take` and `served` for work that is placed.
        """
        turn = self.turns.take()
        if turn is None:
            return None, False
        work, line = turn
        if line is not None:
            return work, True
        if work.state != WAITING or self.line_of(work):
            return work, False  # it arrived more than once in this round
        if self._sitting_out is not None and self._sitting_out[work.group.leaf]:
            self._join(work)
            return work, False
        like = self.lines.like(work)
        if like is not None and like.head.arrival < work.arrival:
            self._join(work, like)
            return work, False
        return work, True

    def untried_above(self, work: Work) -> Iterator[Work]:
        """One of each kind of its group's work that has a higher priority, and is worth a try in this round."""
        if not self.has_seen_priorities:
            return
        table = self.lines.table
        rows = self._picked
        rows = rows[(table.account[rows] == work.group.leaf) & (table.priority[rows] > work.terms.priority)]
        heads = [self.lines.by_row[row].head for row in rows.tolist() if row in self.lines.by_row]
        arrivals = [each for each in self.turns.arrived_in(work.group) if each.terms.priority > work.terms.priority]
        waiting = sorted((each for each in (*heads, *arrivals) if each.state == WAITING), key=order)  # not by row
        yield from {likeness(self._pool, each): each for each in waiting}.values()

    def defer(self, work: Work) -> None:
        """Takes the urgency from the work's line for now, so that it has its turn by priority."""
        line = self.lines.of_work[work]
        self._deferred.append(line)
        self._waking.wake([line])
        self.note_changed()

    @property
    def room_has_grown(self) -> bool:
        """Whether work may now fit that did not when the pass began."""
        return self._waking.room_has_grown

    @property
    def has_little_hope(self) -> bool:
        """Whether it would cost less to pick the lines again, against the room that is left, than to try them all."""
        if self._lines_in_pass <= _FEW_LINES or not self._waking.has_changed:
            return False
        return self._woken_in_vain * _LINES_PICKED_PER_TRY >= max(len(self.lines.by_row), 1)

    def in_rank(self, rows: Ints) -> Iterator[Line]:
        """These lines, in the order of their turns, if none were placed."""
        self.turns.begin_pass(rows, with_arrivals=False)
        while True:
            turn = self.turns.take()
            if turn is None:
                return
            _, line = turn
            assert line
            yield line

    def first_group(self) -> Group | None:
        """The group whose turn is next, of those with work that waits only for room or quota."""
        line = next(self.in_rank(np.flatnonzero(self.lines.table.waits_for >= HEADROOM)), None)
        return line.group if line else None

    def take(self, work: Work) -> None:
        """Takes the work whose turn it is out of its line, because it has found a place. Call `served` next."""
        self.note_changed()
        line = self._leave(work)
        self._line_in_turn = line
        if line and self.lines.table.waits_for.item(line.row) == PAUSE:
            self._waking.wake([line])

    def served(self, ask: Ints) -> None:
        """Ends the turn of the work that was taken, once it occupies its place. The groups are ranked again."""
        self.turns.serve(self._line_in_turn, ask)

    def take_served(self, count: int, taken_from: dict[int, list[Work]]) -> None:
        """Follows the placement loop, which has placed `count` pieces of work. `taken_from` lists, by row, those
        that stood at the front of a line.
        """
        self.note_changed()
        self.turns.number += count
        for row, works in taken_from.items():
            line = self.lines.by_row[row]
            self.lines.leave_front(line, works)
            if not len(line):
                self._rediagnosed.discard(line)

    def put_to_sleep(self, work: Work, diagnosis: Diagnosis) -> None:
        """Puts work that has found no place in its line, which sleeps until its reason could have changed."""
        line = self._join(work)
        self.lines.describe_head(line)  # its group's time limit may have changed
        if self.lines.table.waits_for.item(line.row) in (ROOM, HEADROOM, OBSTACLE):
            self._woken_in_vain += 1
        self._waking.put_to_sleep(line, diagnosis)
        if diagnosis.reason != line.announced and not work.running:
            self._rediagnosed.add(line)

    def set_aside(self, work: Work) -> None:
        """Puts the work's line to sleep until `wake_work` is called, or its quota changes."""
        self.lines.table.waits_for[self.lines.of_work[work].row] = NEW_QUOTA

    def sit_out(self, top: Group) -> None:
        """Leaves the tries of this group and its subgroups for the next round. The caller must end the pass."""
        leaves = self._pool.groups.leaves_under(top)
        self._sitting_out = leaves if self._sitting_out is None else self._sitting_out | leaves

    def wake_work(self, work: Work) -> None:
        line = self.line_of(work)
        if line:
            self._waking.wake([line])
            self.note_changed()

    def end_round(self, most_answered: int | None = None) -> None:
        """Puts the arrivals that have not had their turn in lines.

        Of the tasks that have had an answer, as those have that one dependency releases, only the oldest
        `most_answered` join lines. The rest arrive again in the next round, and lose nothing by that.
        """
        untried = [*self.turns.end_round(), *self._arrivals]
        self._arrivals = []
        if most_answered is not None and len(untried) > most_answered:
            untried, self._arrivals = self._split_off_answered(untried, most_answered)
        for work in untried:
            if work.state == WAITING:
                self._join(work)
        if self._sitting_out is not None:
            self._sitting_out = None
            self.note_changed()
        self._waking.end_round()
        if self.lines.by_row:
            self.lines.count_wanted()  # or a small round would pay for the lines that a large one has opened

    def forget(self) -> None:
        """Drops all that was learnt from tries, so that it is like a backlog that was just built from the pool."""
        self.end_round()
        self._waking.forget()
        for line in self.lines.by_row.values():
            line.forget()
        self._rediagnosed.clear()
        self._deferred.clear()

    @property
    def loosened_at(self) -> int:
        """A number that changes whenever work may have come to fit."""
        return self._waking.loosened_at

    @property
    def has_work_to_retry(self) -> bool:
        return bool(self.lines.by_row and (self._rediagnosed or self._waking.has_changed or self._arrivals))

    # For the announcer, and for the planning of holds

    @property
    def arrivals(self) -> Sequence[Work]:
        """The work that has begun to wait since the last pass began. Some may have ended since."""
        return self._arrivals

    def line_of(self, work: Work) -> Line | None:
        return self.lines.of_work.get(work)

    def take_unanswered(self) -> list[Work]:
        """Hands over the work that has joined a line since the last call, and may be owed a reason."""
        taken = self._unanswered
        self._unanswered = []
        return taken

    def take_rediagnosed(self) -> set[Line]:
        """Hands over the lines that now wait for another reason than the one that was last announced."""
        taken = self._rediagnosed
        self._rediagnosed = set()
        return {line for line in taken if line.reason != line.announced}

    def note_announced(self, line: Line, reason: WaitReason | None) -> None:
        """Notes the reason that a line was given. With None, it is announced again once the pool settles."""
        line.announced = reason
        if reason is None:
            self._rediagnosed.add(line)

    def note_hopeless(self, line: Line, circumstances: Hashable) -> None:
        """Notes that not even an empty pool would take the line's work, while these circumstances last."""
        line.hopeless = circumstances

    @property
    def has_lines_over_quota(self) -> bool:
        return bool((self.lines.table.waits_for == HEADROOM).any())

    def _without_those_sitting_out(self, rows: Ints) -> Ints:
        """The lines that are left out stay awake."""
        if self._sitting_out is None:
            return rows
        table = self.lines.table
        sits_out = self._sitting_out[table.account[rows]]
        table.waits_for[rows[sits_out]] = AWAKE
        return rows[~sits_out]

    def _split_off_answered(self, works: list[Work], most: int) -> tuple[list[Work], list[Work]]:
        """The works less the newest of the answered tasks, of which so many are left in; and those newest."""
        columns = self._pool.table.columns
        unique = np.fromiter(dict.fromkeys(works), object)
        rows = np.fromiter(map(attrgetter("row"), unique), np.int64, len(unique))
        answered = np.flatnonzero((columns.state[rows] == task_table.WAITING) & (columns.reason[rows] != 0))
        newest = answered[np.argsort(columns.arrival[rows[answered]])[most:]]
        return np.delete(unique, newest).tolist(), unique[newest].tolist()

    def _take_in_arrivals(self) -> None:
        """Gives the arrivals turns. Plain waiting tasks, which are nearly all of them, are taken in at once."""
        if not self._arrivals:
            return
        works = list(dict.fromkeys(self._arrivals))
        self._arrivals = []
        holds = self._pool.holds.claims
        in_line = self.lines.of_work
        states = self._pool.table.columns.state.data
        displaced = self._pool.table.columns.displaced.data
        # A job's row is that of no task, so it reads as ended.
        tasks = [work for work in works if states[work.row] == task_table.WAITING and not displaced[work.row]]
        if holds or in_line:
            tasks = [task for task in tasks if task.id not in holds and task not in in_line]
        if len(tasks) < len(works):
            plain = set(tasks)
            self._take_in_others([work for work in works if work not in plain and work.state == WAITING])
        if tasks:
            self.turns.add_tasks(cast(list[Task], tasks))

    def _take_in_others(self, works: list[Work]) -> None:
        """Gives jobs turns. Displaced work and work with a hold join lines instead, since only a line can be urgent."""
        jobs = []
        for work in works:
            if work.displaced or work.id in self._pool.holds.claims:
                self._waking.wake([self._join(work)])
            elif isinstance(work, Job) and not self.line_of(work):
                jobs.append(work)
        if jobs:
            self.turns.add_jobs(jobs)

    def _join(self, work: Work, like: Line | None = None) -> Line:
        """Puts the work in its line, unless it stands there already. Returns the line."""
        line = self.line_of(work)
        if line:
            return line
        if not work.running:
            self._unanswered.append(work)
        return self.lines.join(work, like)

    def _leave(self, work: Work) -> Line | None:
        """Takes the work out of its line, if it has one. Returns the line if other work is left in it."""
        line = self.lines.leave(work)
        if line is None or len(line):
            return line
        self._rediagnosed.discard(line)
        return None
