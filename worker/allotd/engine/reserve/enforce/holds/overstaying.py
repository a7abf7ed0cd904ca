"""Whether running tasks could be given more time without putting off a start that has been promised."""

from allotd.engine.reserve.enforce.holds.quota import holds_ahead
from allotd.engine.reserve.enforce.holds.rules import in_a_holders_way
from allotd.engine.reserve.enforce.rights import takes_more_than_its_amounts
from allotd.kernels.rows import CPU
from allotd.state.claim import Claim
from allotd.state.pool import Pool
from allotd.state.work import Task


def hold_put_off(pool: Pool, new_ends: dict[Task, float]) -> Claim | None:
    """A hold that could not start on time, if these tasks ran until then."""
    for claim in pool.holds.claims.values():
        # A task that has borrowed held room is evicted at the start, whatever its limit.
        overstaying = [
            task
            for task, end in new_ends.items()
            if claim.is_in_time(task, task.ends) and not claim.is_in_time(task, end) and not task.backfilled
        ]
        if overstaying and (_keep_its_hosts(pool, claim, overstaying) or _keep_its_quota(pool, claim, overstaying)):
            return claim
    return None


def _keep_its_hosts(pool: Pool, claim: Claim, tasks: list[Task]) -> bool:
    held = pool.hosts.mask(pool.holds.slots(claim))
    by_slot: dict[int, list[Task]] = {}
    for task in tasks:
        if task.shape.rules and in_a_holders_way(pool, task, 0, held)[task.host]:
            return True
        if held[task.host]:
            by_slot.setdefault(task.host, []).append(task)
    for slot, staying in by_slot.items():
        kept = pool.ask(staying)[CPU:]
        left_over = pool.room.rows[slot, CPU:] - pool.room.needed[slot, CPU:]
        if ((kept > 0) & (kept > left_over)).any() or any(takes_more_than_its_amounts(task.shape) for task in staying):
            return True
    return False


def _keep_its_quota(pool: Pool, claim: Claim, tasks: list[Task]) -> bool:
    for node, key, ceiling in tasks[0].group.ceilings:
        kept = sum(pool.charges(task).get(key, 0) for task in tasks)
        if kept and node.path in claim.groups and key in dict(claim.amounts):
            wanted = sum(dict(each.amounts).get(key, 0) for each in (*holds_ahead(pool, node, claim), claim))
            returning = claim.groups[node.path].get(key, 0) - kept
            if node.used[key] - returning + wanted > ceiling:
                return True
    return False
