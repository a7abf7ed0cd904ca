"""A hold in force, and which running tasks it counts on to have left by its start."""

from typing import Self

from msgspec import Struct

from allotd.messages.commands import Amounts
from allotd.state.changes import Hold
from allotd.state.work import Task, Work, after

_AFTER_EVERY_START = 1 << 62


class Claim(Struct, array_like=True):
    id: str
    group: str
    priority: int
    amounts: Amounts  # that it will be charged
    hosts: dict[str, Amounts]  # with what it needs on each
    groups: dict[str, dict[str, int]]  # whose ceilings it holds, with what they get back by its start
    starts_by: float | None
    seniority: int  # a holder gives way only to older holds on quota, or two could block each other
    began: float
    progress: float  # when it began, or something that it lacks was last freed
    planned: int = _AFTER_EVERY_START  # the turn of its latest plan; tasks that started later were let in
    is_guaranteed: bool = False
    short_run: float = 0.0
    quick_groups: tuple[str, ...] = ()
    binds_other_groups: bool = True  # as all but a priority hold do
    splits_kept_room: bool = False
    open_ended_since: float | None = None  # while its plan has hosts and no start time
    is_too_large: bool = False  # its job has lost tasks since it was planned

    @classmethod
    def of(cls, hold: Hold, work: Work, turn: int, now: float) -> Self:
        return cls(
            hold.id,
            work.group.path,
            work.terms.priority,
            hold.amounts,
            hosts=dict(zip(hold.hosts, hold.needs, strict=True)),
            groups=dict(zip(hold.groups, map(dict, hold.returning), strict=True)),
            starts_by=hold.starts_by,
            seniority=turn,
            began=now,
            progress=now,
            is_guaranteed=hold.is_guaranteed,
            short_run=hold.short_run,
            quick_groups=hold.quick_groups,
            splits_kept_room=hold.splits_kept_room,
        )

    def has_the_plan_of(self, hold: Hold) -> bool:
        return (
            (hold.id, hold.starts_by, hold.amounts) == (self.id, self.starts_by, self.amounts)
            and (hold.groups, hold.is_guaranteed) == (tuple(self.groups), self.is_guaranteed)
            and (hold.short_run, hold.quick_groups) == (self.short_run, self.quick_groups)
            and hold.splits_kept_room == self.splits_kept_room
            and dict(zip(hold.hosts, hold.needs, strict=True)) == self.hosts
        )

    def counts_on(self, task: Task, now: float) -> bool:
        """Whether the task will have left by the start."""
        if task.backfilled and (self.binds_other_groups or task.group.path == self.group):
            return True  # the holder evicts it
        return self.is_in_time(task, task.ends if task.started else task.would_end(now))

    def is_in_time(self, task: Task, ends: float) -> bool:
        """Whether the task, if its limit ends it then, leaves by the start. One that was let in gets no grace there."""
        if self.starts_by is None or ends > self.starts_by:
            return False
        if not task.started:
            return self.planned == _AFTER_EVERY_START or after(ends, task.next_grace) <= self.starts_by
        return task.started <= self.planned or after(ends, task.grace) <= self.starts_by

    def count_quota(self, task: Task, path: str, charges: dict[str, int], sign: int, now: float) -> None:
        """A task under the ceilings of one of its groups takes a place, or leaves it."""
        if self.counts_on(task, now):
            returning = self.groups[path]
            for key in returning.keys() & charges.keys():
                returning[key] += sign * charges[key]
