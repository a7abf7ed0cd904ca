"""Why no host is on its way for some work, by the planner's own checks."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from allotd.answers.rentals import WhyNoHost
from allotd.engine.fit.finder import Finder
from allotd.engine.rent.allowance import allowance
from allotd.engine.rent.market import Market
from allotd.kernels.rows import Ints
from allotd.state.work import Task, Work, count_shapes, one_of_each


class NoHost(NamedTuple):
    cause: WhyNoHost
    templates: tuple[str, ...] = ()  # that could run it
    until: float | None = None  # when a pause or a setback ends


def could_be_rented_for(market: Market, work: Work) -> bool:
    """Whether the templates allow hosts with enough room for it, if no other work had any."""
    tasks = market.pool.tasks_of(work)
    most = np.array([supply.template.max for supply in market.catalog.supplies])
    return _would_hold(market, tasks, most)


def why_no_host(finder: Finder, market: Market, work: Work) -> NoHost:
    """For work that waits in the queue, and has no booking."""
    pool = finder.pool
    rentals = pool.rentals
    tasks = pool.tasks_of(work)
    fits = [market.catalog.fit(task) for task in one_of_each(tasks)]
    if not all(fit.matches.any() for fit in fits):
        return NoHost("NO_MATCHING_TEMPLATE")
    if not all(fit.copies.any() for fit in fits):
        return NoHost("NO_TEMPLATE_LARGE_ENOUGH")

    suitable = np.flatnonzero(market.catalog.suitable(tasks))
    supplies = [market.catalog.supplies[index] for index in suitable.tolist()]
    templates = tuple(supply.template.id for supply in supplies)
    if not allowance(finder, work, tasks, Counter()).pieces:
        return NoHost("QUOTA", templates)
    setback = rentals.setbacks.get(tasks[0].id)
    if setback and setback.until > pool.time:
        return NoHost("SET_BACK", templates, setback.until)
    if _would_hold(market, tasks, market.headroom):
        return NoHost("NO_PLAN", templates)
    pauses = [each.paused_until for each in supplies if each.paused_until > pool.time and rentals.headroom(each)]
    return NoHost("TEMPLATES_PAUSED", templates, min(pauses)) if pauses else NoHost("AT_MAX", templates)


def _would_hold(market: Market, tasks: list[Task], hosts: Ints) -> bool:
    """By the amounts of each kind of task alone, on so many hosts of each template."""
    counts = count_shapes(tasks)
    on_a_host = {task.shape: np.minimum(market.catalog.fit(task).copies, len(tasks)) for task in one_of_each(tasks)}
    return all(copies @ hosts >= counts[shape] for shape, copies in on_a_host.items())
