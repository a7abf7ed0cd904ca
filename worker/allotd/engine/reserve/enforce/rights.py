"""Which work may use room that is held, or kept for a guarantee."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from allotd.engine.reserve.enforce.guarantees import Guarantee, Unused, guarantee_for, with_labelled_keys
from allotd.engine.reserve.enforce.holds.rules import could_bar_a_holder
from allotd.kernels.rows import DEVICE
from allotd.state.claim import Claim
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.rules import binds_outsiders
from allotd.state.shapes import Shape
from allotd.state.work import Task, after, one_of_each


class Rights(NamedTuple):
    """What lets one piece of work use reserved room."""

    group: Group
    priority: int
    gone_by: float  # by its time limit and its grace, if it started now. It may use what is held for later than that.
    longest_run: float  # the two together, which run only once the attempts in its way have stopped
    own_hold: Claim | None
    guarantee: Guarantee | None  # the guarantee that it is within
    is_displaced: bool  # and cannot be evicted
    may_borrow_held: bool  # it can be evicted when the holder needs the room
    may_use_leftover: bool  # the part of a held host that the holder will not need
    passes_kept: bool  # it may use room that is kept for guarantees
    splits_kept_room: bool  # or it may if theirs can still be kept in pieces, which only its hold can allow
    may_pass: bool = True  # False while it looks for room on which it would put no holder off

    @property
    def passes_holds(self) -> bool:
        """Whether it may use any held room, but for that of higher priority in its own group."""
        return self.may_pass and (self.is_displaced or self.may_borrow_held)

    @property
    def passes_by_guarantee(self) -> Guarantee | None:
        return self.guarantee if self.may_pass else None

    def yields_to(self, claim: Claim) -> bool:
        """Whether the hold binds it at all. Inside a group priority decides, whatever other rights it has."""
        is_of_its_group = claim.group == self.group.path
        if is_of_its_group and claim.priority > self.priority:
            return not (self.may_pass and self.may_borrow_held and claim.binds_other_groups)
        if claim is self.own_hold or not claim.binds_other_groups:
            return False
        if is_of_its_group and claim.priority < self.priority:
            return not self.may_pass
        return not (self.passes_holds or self.passes_by_guarantee)

    def could_put_off(self, claim: Claim, pool: Pool) -> bool:
        """Whether the hold binds it, and it could still be there at the start, whichever host it goes to."""
        if not self.yields_to(claim):
            return False
        if self.may_pass and self.may_borrow_held:
            # It would be evicted, which is worth while only if it can run for some time first.
            return claim.starts_by is not None and claim.starts_by <= pool.time + pool.policy.hold_after
        gone_by = max(self.gone_by, pool.stops.all_gone_by + self.longest_run)
        return claim.starts_by is None or gone_by > claim.starts_by


def rights_of_work(pool: Pool, tasks: Sequence[Task], unused: Unused) -> Rights:
    """`tasks` are those of one piece of work."""
    first = tasks[0]
    group = first.group
    is_preemptible = first.terms.preemptible
    guarantee = None
    if group.guarded:
        amounts = with_labelled_keys(pool, pool.shut_out.most_charges(tasks))
        guarantee = guarantee_for(group, amounts, None if is_preemptible else unused)
    grace = first.next_grace
    could_run_again = first.attempts_left > 1
    may_borrow_held = is_preemptible and could_run_again and grace <= pool.policy.hold_after
    may_use_leftover = True
    for task in one_of_each(tasks):
        if takes_more_than_its_amounts(task.shape):
            may_use_leftover = False
        if may_borrow_held and task.shape.rules and could_bar_a_holder(pool, task):
            may_borrow_held = False
    # A gang begins together and a clean-up follows other work, so a stop on any host could keep them waiting.
    may_wait_for_any_stop = len(tasks) > 1 or bool(first.terms.after_any)
    ends = first.would_end(max(pool.time, pool.stops.all_gone_by) if may_wait_for_any_stop else pool.time)
    limit = first.terms.time_limit or group.time_limit or math.inf
    own_hold = pool.holds.claims.get((first.starts_with or first).id)
    return Rights(
        group,
        first.terms.priority,
        after(ends, grace) if ends < math.inf else ends,
        limit + grace,
        own_hold,
        guarantee,
        first.displaced and not is_preemptible,
        may_borrow_held,
        may_use_leftover,
        may_use_kept_room(first, unused),
        own_hold is not None and own_hold.splits_kept_room,
    )


def may_use_kept_room(task: Task, unused: Unused) -> bool:
    """Whether it is preemptible, or every unused guarantee is its own."""
    return task.terms.preemptible or not unused or all(owner in task.group.lineage for owner in unused)


def takes_more_than_its_amounts(shape: Shape) -> bool:
    """A share of a GPU could keep a holder off the whole GPU, and a rule that binds other work off the whole host."""
    if 0 < shape.gpu < DEVICE:
        return True
    return bool(shape.rules) and any(binds_outsiders(rule) or (rule.name and not rule.soft) for rule in shape.rules)
