"""Why no host is on its way for some work, by the planner's own checks."""

from collections import Counter
from typing import Literal, NamedTuple

import numpy as np

from allotd.engine.fit.finder import Finder
from allotd.engine.rent.allowance import allowance
from allotd.engine.rent.market import Market
from allotd.state.work import WAITING, Work, count_shapes, one_of_each

Cause = Literal[
    "NOT_READY",  # it waits for other work, or for a back-off
    "NO_MATCHING_TEMPLATE",
    "NO_TEMPLATE_LARGE_ENOUGH",
    "QUOTA",  # with the work that is booked, it would be over a ceiling, or take what is held or guaranteed to others
    "SET_BACK",  # hosts have come for it more than once, and it could not start on them
    "TEMPLATES_PAUSED",
    "AT_MAX",  # for a gang, also if what is left cannot complete it
    "NO_PLAN",  # its rules or a ceiling on a label allow no new host, or its turn to be planned has not come
]


class WhyNoHost(NamedTuple):
    cause: Cause
    templates: tuple[str, ...] = ()  # that could run it
    until: float | None = None  # when a pause or a setback ends


def why_no_host(finder: Finder, work: Work, market: Market | None = None) -> WhyNoHost | None:
    """None if the pool has no templates, or the work is booked. A caller that asks often passes one `market`."""
    pool = finder.pool
    rentals = pool.rentals
    tasks = pool.tasks_of(work)
    if not rentals.supplies or all(task in rentals.bookings for task in tasks):
        return None
    if work.state != WAITING and not work.running:
        return WhyNoHost("NOT_READY")
    market = market or Market(pool, finder.plugins)
    fits = {task.shape: market.catalog.fit(task) for task in one_of_each(tasks)}
    if not all(fit.matches.any() for fit in fits.values()):
        return WhyNoHost("NO_MATCHING_TEMPLATE")
    if not all(fit.copies.any() for fit in fits.values()):
        return WhyNoHost("NO_TEMPLATE_LARGE_ENOUGH")

    suitable = np.flatnonzero(np.any([fit.copies > 0 for fit in fits.values()], axis=0))
    supplies = [market.catalog.supplies[index] for index in suitable.tolist()]
    templates = tuple(supply.template.id for supply in supplies)
    if not allowance(finder, work, tasks, Counter()).pieces:
        return WhyNoHost("QUOTA", templates)
    setback = rentals.setbacks.get(tasks[0].id)
    if setback and setback.until > pool.time:
        return WhyNoHost("SET_BACK", templates, setback.until)
    counts = count_shapes(tasks)
    if all(np.minimum(fit.copies, len(tasks)) @ market.headroom >= counts[shape] for shape, fit in fits.items()):
        return WhyNoHost("NO_PLAN", templates)
    pauses = [each.paused_until for each in supplies if each.paused_until > pool.time and rentals.headroom(each)]
    return WhyNoHost("TEMPLATES_PAUSED", templates, min(pauses)) if pauses else WhyNoHost("AT_MAX", templates)
