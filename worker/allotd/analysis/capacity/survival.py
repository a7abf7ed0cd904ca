"""The capacity report: the two bounds on the hosts that can be lost, and one loss in detail."""

from msgspec import UNSET, Struct, UnsetType

from allotd.analysis.asking import as_in_a_round
from allotd.analysis.capacity.census import Census
from allotd.analysis.capacity.enumeration import Bounds, narrow
from allotd.analysis.capacity.fatal_loss import find_fatal_loss
from allotd.analysis.capacity.loss import Failure, Move, aftermath, as_displaced
from allotd.analysis.capacity.proof import proven_bound
from allotd.analysis.progress import Progress, quietly
from allotd.analysis.status import overcommitted
from allotd.engine.fit.finder import Finder
from allotd.engine.reserve.enforce.quotas import is_too_long
from allotd.state.work import Task


class Survives(Struct):
    at_least: int
    at_most: int


class Capacity(Struct):
    survives: Survives
    failure: Failure | None
    overcommitted: list[str]
    hosts: int  # that are not lost already
    running: int
    # Displaced tasks that room alone would not bring back: those of the named loss, or else any that run.
    out_of_attempts: list[str]
    over_quota: list[str]  # groups
    lost: list[str] | UnsetType = UNSET
    moves: list[Move] | UnsetType = UNSET


def capacity(finder: Finder, lose: list[int] | None = None, progress: Progress = quietly) -> Capacity:
    """`lose` is the slots of one loss to describe, in place of the worst that was found."""
    with as_displaced(finder.pool, [task for task in finder.pool.tasks.values() if task.running]):
        return _report(as_in_a_round(finder), lose, progress)


def _report(finder: Finder, lose: list[int] | None, progress: Progress) -> Capacity:
    by_slot = finder.pool.hosts.by_slot
    census = Census(finder)
    survives = Survives(len(census.alive), len(census.alive))
    fatal = find_fatal_loss(census, progress)
    if fatal:
        bounds = Bounds(proven_bound(census, len(fatal) - 1, progress), fatal)
        narrow(census, bounds, progress)
        fatal = bounds.fatal
        survives = Survives(bounds.at_least, len(fatal) - 1)
    overfull = sorted(by_slot[slot].id for slot in overcommitted(finder.pool))
    report = Capacity(survives, None, overfull, len(census.alive), census.running, [], [])

    at_stake = [task for cohort in census.cohorts for task in cohort.tasks]
    progress("moving tasks", 0, None)
    if lose is not None:
        after = aftermath(finder, lose)
        at_stake = after.displaced
        report.lost = [by_slot[slot].id for slot in lose]
        report.failure = after.failure
        report.moves = after.moves
    elif fatal:
        fatal.sort(key=lambda slot: by_slot[slot].id)
        report.failure = aftermath(finder, fatal, known_to_fail=True).failure
    report.out_of_attempts = [task.id for task in at_stake if task.on_last_attempt]
    report.over_quota = _over_quota(at_stake)
    return report


def _over_quota(tasks: list[Task]) -> list[str]:
    """An evicted task needs its quota again, and a ceiling or time limit may have been lowered since it started."""
    over = {task.group.path for task in tasks if is_too_long(task)}
    for group, resource in {(task.group, name) for task in tasks for name in task.shape.amounts}:
        is_over_a_ceiling = any(key == resource and node.used[key] > limit for node, key, limit in group.ceilings)
        if is_over_a_ceiling or not group.covered:
            over.add(group.path)
    return sorted(over)
