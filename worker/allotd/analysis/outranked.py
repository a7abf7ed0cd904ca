"""What priority inside its own group does to waiting work: for whom it must leave room, and what is left for it."""

from allotd.answers.explanation import PriorityHold
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.lines import likeness, order
from allotd.engine.report.details import holds_that_outrank
from allotd.state.pool import Pool
from allotd.state.work import Work

_MOST_LISTED = 100


def gives_way_to(finder: Finder, work: Work) -> list[str]:
    """The work of its group for which it must leave room or quota that it could use, the highest priority first."""
    pool = finder.pool
    holders = [pool.work(claim.id) for claim in holds_that_outrank(finder, pool.tasks_of(work))]
    return [holder.id for holder in sorted(holders, key=order)[:_MOST_LISTED]]


def priority_hold(pool: Pool, work: Work) -> PriorityHold | None:
    """Like work shares one, which has the id of the last that it is for."""
    for claim in pool.holds.by_priority.claims_of(work.group.path):
        last = pool.work(claim.id)
        if order(work) <= order(last) and likeness(pool, work) == likeness(pool, last):
            return PriorityHold(list(claim.hosts)[:_MOST_LISTED], list(claim.groups))
    return None
