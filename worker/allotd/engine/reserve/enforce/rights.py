"""Which work may use room that is held, or kept for a guarantee."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from allotd.engine.reserve.enforce.guarantees import Guarantee, Unused, guarantee_for, with_labelled_keys
from allotd.engine.reserve.enforce.holds.rules import could_bar_a_holder
from allotd.kernels.rows import DEVICE
from allotd.state.groups import Group
from allotd.state.holds import Claim
from allotd.state.pool import Pool
from allotd.state.rules import binds_outsiders
from allotd.state.shapes import Shape
from allotd.state.work import Task, one_of_each


class Rights(NamedTuple):
    """What lets one piece of work use reserved room."""

    group: Group
    ends: float  # by its time limit, if it started now. It may use what is held for later than that.
    limit: float  # which runs only once the attempts in its way have stopped; infinite without one
    own_hold: Claim | None  # its own, or one for work of lower priority in its group
    guarantee: Guarantee | None  # the guarantee that it is within
    passes_holds: bool  # it was displaced, and cannot be evicted
    may_borrow_held: bool  # it can be evicted when the holder needs the room
    may_use_leftover: bool  # the part of a held host that the holder will not need
    passes_kept: bool  # it may use room that is kept for guarantees


def rights_of_work(pool: Pool, tasks: Sequence[Task], unused: Unused) -> Rights:
    """`tasks` are those of one piece of work."""
    first = tasks[0]
    group = first.group
    is_preemptible = first.terms.preemptible
    guarantee = None
    if group.guarded:
        amounts = with_labelled_keys(pool, pool.shut_out.most_charges(tasks))
        guarantee = guarantee_for(group, amounts, None if is_preemptible else unused)
    may_borrow_held = is_preemptible and first.attempts_left > 1  # so that it could run again
    may_use_leftover = True
    for task in one_of_each(tasks):
        if takes_more_than_its_amounts(task.shape):
            may_use_leftover = False
        if may_borrow_held and task.shape.rules and could_bar_a_holder(pool, task):
            may_borrow_held = False
    passes_holds = first.displaced and not is_preemptible
    passes_kept = may_use_kept_room(first, unused)
    # A gang begins together and a clean-up follows other work, so a stop on any host could keep them waiting.
    may_wait_for_any_stop = len(tasks) > 1 or bool(first.terms.after_any)
    ends = first.would_end(max(pool.time, pool.stops.all_gone_by) if may_wait_for_any_stop else pool.time)
    limit = first.terms.time_limit or group.time_limit or math.inf
    own_hold = _own_hold(pool, first)
    return Rights(group, ends, limit, own_hold, guarantee, passes_holds, may_borrow_held, may_use_leftover, passes_kept)


def may_use_kept_room(task: Task, unused: Unused) -> bool:
    """Whether it is preemptible, or every unused guarantee is its own."""
    return task.terms.preemptible or not unused or all(owner in task.group.lineage for owner in unused)


def _own_hold(pool: Pool, task: Task) -> Claim | None:
    """Its group's hold, if that is for the task, for its gang, or for work of lower priority."""
    claim = pool.holds.of_group.get(task.group.path)
    if claim is None:
        return None
    is_for_its_gang = task.job is not None and claim.id == task.job.id and task.id in task.job.gang
    if claim.id == task.id or is_for_its_gang or claim.priority < task.terms.priority:
        return claim
    return None


def takes_more_than_its_amounts(shape: Shape) -> bool:
    """A share of a GPU could keep a holder off the whole GPU, and a rule that binds other work off the whole host."""
    if 0 < shape.gpu < DEVICE:
        return True
    return bool(shape.rules) and any(binds_outsiders(rule) or (rule.name and not rule.soft) for rule in shape.rules)
