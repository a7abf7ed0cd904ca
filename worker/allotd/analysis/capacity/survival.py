"""The capacity report: the two bounds on the hosts that can be lost, and one loss in detail."""

import difflib
from collections.abc import Iterable

from msgspec import UNSET, Struct, UnsetType

from allotd.analysis.asking import as_in_a_round
from allotd.analysis.capacity.census import Census
from allotd.analysis.capacity.enumeration import Bounds, narrow
from allotd.analysis.capacity.loss import Failure, Move, aftermath, as_displaced
from allotd.analysis.capacity.proof import proven_bound
from allotd.analysis.capacity.witness import find_witness
from allotd.analysis.progress import Progress, quietly
from allotd.analysis.status import overcommitted
from allotd.engine.fit.finder import Finder
from allotd.engine.reserve.enforce.quotas import is_too_long
from allotd.state.pool import Pool
from allotd.state.work import Task


class UnknownHostsError(Exception):
    """A name that matches no host. Passing over it would call a loss safe that was never tried."""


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
    by_slot, census = finder.pool.hosts.by_slot, Census(finder)
    survives = Survives(len(census.alive), len(census.alive))
    witness = find_witness(census, progress)
    if witness:
        bounds = Bounds(proven_bound(census, len(witness) - 1, progress), witness)
        narrow(census, bounds, progress)
        survives, witness = Survives(bounds.at_least, len(bounds.witness) - 1), bounds.witness
    overfull = sorted(by_slot[slot].id for slot in overcommitted(finder.pool))
    report = Capacity(survives, None, overfull, len(census.alive), census.running, [], [])
    at_stake = [task for cohort in census.cohorts for task in cohort.tasks]
    progress("moving tasks", 0, None)
    if lose is not None:
        after = aftermath(finder, lose)
        report.lost, at_stake = [by_slot[slot].id for slot in lose], after.displaced
        report.failure, report.moves = after.failure, after.moves
    elif witness:
        witness.sort(key=lambda slot: by_slot[slot].id)
        report.failure = aftermath(finder, witness, known_to_fail=True).failure
    report.out_of_attempts = [task.id for task in at_stake if task.on_last_attempt]
    report.over_quota = _over_quota(at_stake)
    return report


def _over_quota(tasks: list[Task]) -> list[str]:
    """An evicted task needs its quota again, and a ceiling or time limit may have been lowered since it started."""
    asked = {(task.group, name) for task in tasks for name in task.shape.amounts}
    over = {
        group.path
        for group, name in asked
        if not group.covered or any(r == name and node.used[r] > limit for node, r, limit in group.ceilings)
    }
    return sorted(over | {task.group.path for task in tasks if is_too_long(task)})


def named_hosts(pool: Pool, names: Iterable[str]) -> list[int]:
    """The slots for texts such as `h1,h2`, `rack=a` or `rack=a,rack=b`, in the order of the hosts' ids."""
    slots: set[int] = set()
    for text in names:
        # An id or a label's value may itself hold a comma.
        found = _matching(pool, text)
        for name in [] if found else [name.strip() for name in text.split(",") if name.strip()] or [text]:
            found += _matching(pool, name) or _refuse(pool, name)
        slots.update(found)
    return sorted(slots, key=lambda slot: pool.hosts.by_slot[slot].id)


def _matching(pool: Pool, name: str) -> list[int]:
    if host := pool.hosts.by_id.get(name):
        return [host.slot]
    label, equals, value = name.partition("=")
    slots: list[int] = pool.hosts.label(label).any_of([value] if equals else []).nonzero()[0].tolist()
    return slots


def _refuse(pool: Pool, name: str) -> list[int]:
    label, equals, value = name.partition("=")
    if not equals:
        why, near = f"no host has the id {name!r}", difflib.get_close_matches(name, pool.hosts.by_id, 1)
    elif label not in pool.hosts.labels:
        why, near = f"no host has the label {label!r}", difflib.get_close_matches(label, pool.hosts.labels, 1)
    else:
        why = f"no host has {value!r} for the label {label!r}"
        near = difflib.get_close_matches(value, pool.hosts.labels[label].code_of, 1)
    raise UnknownHostsError(why + "".join(f"; did you mean {match!r}?" for match in near))
