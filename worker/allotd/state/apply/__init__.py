"""What each accepted message and each decision does to a pool.

Nothing here validates or decides. Applying the same changes in the same order gives the same pool, whichever release
decided them, and however they are cut into batches.
"""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from allotd.messages import commands
from allotd.state import changes
from allotd.state.apply import arrays, clocks, dependencies, hosts, jobs, policy, rentals, tasks
from allotd.state.changes import AnyChange, Delta
from allotd.state.pool import Pool

__all__ = ["apply", "apply_all", "apply_round", "arrays", "clocks", "dependencies", "jobs", "policy", "tasks"]

_BY_BATCH: dict[type, Callable[[Pool, list[Any]], object]] = {
    commands.SubmitTask: tasks.submit,
    changes.Delayed: jobs.delay,
    changes.Assign: tasks.assign,
    changes.Evict: tasks.evict,
    changes.Release: tasks.release,
    changes.End: jobs.end,
}
_ONE_BY_ONE: dict[type, Callable[[Pool, Any], object]] = {
    changes.Announce: tasks.announce,
    changes.Measured: tasks.measured,
    changes.Resume: tasks.resume,
    commands.UpdateTask: tasks.update,
    changes.AwaitStop: tasks.await_stop,
    changes.Gone: clocks.gone,
    changes.StartAfter: clocks.start_after,
    changes.Postpone: clocks.postpone,
    changes.Begin: clocks.begin,
    changes.Overdue: clocks.overdue,
    changes.LetIn: arrays.let_in,
    changes.CancelArray: arrays.cancel,
    changes.EndArray: arrays.end,
    commands.SubmitJob: jobs.submit,
    commands.ResizeJob: jobs.resize,
    commands.UpdateJob: jobs.update,
    changes.Regroup: jobs.regroup,
    changes.Mended: jobs.mended,
    commands.SetHost: hosts.describe,
    commands.UpdateHost: hosts.update,
    commands.RemoveHost: hosts.remove,
    commands.Heartbeat: hosts.heartbeat,
    changes.Lapse: hosts.lapse,
    changes.Silence: hosts.silence,
    changes.Doubt: hosts.doubt,
    changes.Probation: hosts.begin_probation,
    changes.Attend: hosts.attend,
    changes.EndProbation: hosts.end_probation,
    changes.SetExecutor: hosts.set_executor,
    commands.SetQuota: policy.set_quota,
    commands.DeleteQuota: policy.delete_quota,
    commands.SetPolicy: policy.set_policy,
    commands.SetTenant: policy.set_tenant,
    commands.DeleteTenant: policy.delete_tenant,
    changes.Hold: policy.hold,
    changes.Unhold: policy.unhold,
    commands.SetTemplate: rentals.set_template,
    commands.DeleteTemplate: rentals.delete_template,
    commands.HostStopped: rentals.stopped,
    changes.PauseTemplate: rentals.pause_template,
    changes.Delivered: rentals.delivered,
    changes.Want: rentals.want,
    changes.Registered: rentals.registered,
    changes.Idle: rentals.idle,
    changes.Unwant: rentals.unwant,
    changes.Book: rentals.book,
    changes.Unbook: rentals.unbook,
    changes.SetBack: rentals.set_back,
    changes.PriorityHold: policy.hold_by_priority,
}


def apply(pool: Pool, change: AnyChange) -> None:
    kind = type(change)
    if kind in _BY_BATCH:
        _BY_BATCH[kind](pool, [change])
    else:
        _ONE_BY_ONE[kind](pool, change)


def apply_all(pool: Pool, listed: Iterable[AnyChange]) -> None:
    for kind, batch in groupby(listed, type):
        if kind in _BY_BATCH:
            _BY_BATCH[kind](pool, list(batch))
            continue
        for change in batch:
            _ONE_BY_ONE[kind](pool, change)


def apply_round(pool: Pool, delta: Delta) -> None:
    pool.begin_round(delta.round, delta.time, delta.absent, delta.format)
    apply_all(pool, delta.changes)
    pool.end_round()
    pool.seq = delta.seq
