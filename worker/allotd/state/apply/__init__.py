"""What each accepted message and each decision does to a pool.

Nothing here validates or decides. Applying the same changes in the same order gives the same pool, whichever release
decided them.
"""

from collections.abc import Callable
from typing import Any

from allotd.messages import commands
from allotd.state import changes
from allotd.state.apply import dependencies, hosts, jobs, policy, tasks

__all__ = ["APPLY", "dependencies", "policy", "tasks"]

APPLY: dict[type, Callable[[Any, Any], object]] = {
    commands.SubmitTask: tasks.submit,
    changes.Assign: tasks.assign,
    changes.Evict: tasks.evict,
    changes.Release: tasks.release,
    changes.Announce: tasks.announce,
    commands.SubmitJob: jobs.submit,
    commands.ResizeJob: jobs.resize,
    changes.Regroup: jobs.regroup,
    changes.End: jobs.end,
    changes.Resume: tasks.resume,
    changes.Mended: jobs.mended,
    changes.Delayed: jobs.delay,
    commands.UpdateTask: tasks.update,
    commands.UpdateJob: jobs.update,
    commands.SetHost: hosts.describe,
    commands.UpdateHost: hosts.update,
    commands.RemoveHost: hosts.remove,
    commands.Heartbeat: hosts.heartbeat,
    changes.Lapse: hosts.lapse,
    changes.Silence: hosts.silence,
    changes.EndProbation: hosts.end_probation,
    changes.SetExecutor: hosts.set_executor,
    commands.SetQuota: policy.set_quota,
    commands.DeleteQuota: policy.delete_quota,
    commands.SetPolicy: policy.set_policy,
    changes.Hold: policy.hold,
    changes.Unhold: policy.unhold,
}
