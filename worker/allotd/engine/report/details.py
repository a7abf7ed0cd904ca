"""The details that go with a reason: the limits in the way, or the hosts counted by what stops them."""

from typing import NamedTuple

from allotd.engine.fit.finder import ROOM_ONLY, WITH_RULES, Finder
from allotd.engine.report.over_ceilings import asked_of_ceilings
from allotd.engine.report.tallies import blocks, by_cause, largest_share, tally
from allotd.engine.reserve.enforce import quotas
from allotd.engine.search.find import find
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import ALL_FENCES, HELD, KEPT
from allotd.messages.codes import WaitReason
from allotd.messages.events import HostTally, QuotaLimit
from allotd.messages.quantities import plain
from allotd.messages.words import amounts, exact_span, quantity
from allotd.state.claim import Claim
from allotd.state.pool import Pool
from allotd.state.rules import shut_others_out
from allotd.state.trial import Trial
from allotd.state.work import Task, Work, demand, one_of_each

_MOST_IN_WORDS = 3  # limits
_MOST_TRIED = 32  # of a job's tasks
_MOST_LOOKS = 200_000  # those times the hosts
_FENCES_OF: dict[WaitReason, int] = {
    "INSUFFICIENT_RESOURCES": ROOM_ONLY,
    "RULES_UNSATISFIED": WITH_RULES,
    "HELD_FOR_OTHERS": ALL_FENCES,
}
_IN_WORDS: dict[WaitReason, str] = {
    "NO_MATCHING_HOST": "no host passes on state, labels, taints and reservation",
    "NO_HOST_LARGE_ENOUGH": "no matching host is large enough, even empty",
    "INSUFFICIENT_RESOURCES": "there is no room now",
    "RULES_UNSATISFIED": "there is room, but not where the rules allow",
    "HELD_FOR_OTHERS": "the room is spare or held for other work",
    "SEARCH_LIMIT": "the search for a place, or for work to evict, ended with neither one nor a proof of none",
}


class Details(NamedTuple):
    message: str
    quota: list[QuotaLimit] | None = None
    hosts: HostTally | None = None


def details(finder: Finder, work: Work, reason: WaitReason) -> Details:
    if reason == "DEPENDENCY":
        first, *others = sorted(work.blockers or work.terms.dependencies)
        return Details(f"it starts after {first} and {len(others)} more" if others else f"it starts after {first}")
    if reason == "ARRAY_LIMIT":
        array = finder.pool.arrays.of(work)
        return Details(f"the array {array.id} runs {array.terms.at_once:,} at once, and others of its tasks go first")
    if reason == "BACKOFF":
        return Details(f"an attempt failed, and the next is tried {exact_span(work.pause)} after that")
    if reason == "NO_QUOTA":
        meant = group_meant(finder, work)
        hint = f"; did you mean {meant}?" if meant else ""
        return Details(f"this pool uses quotas, and none covers group {work.group.path}{hint}", [])
    if reason == "QUOTA_TOO_SMALL" and quotas.is_too_long(work):
        return _time_limit_details(work)
    if reason in ("QUOTA_TOO_SMALL", "QUOTA_EXCEEDED"):
        return _ceiling_details(finder, work, alone=reason == "QUOTA_TOO_SMALL")
    return _host_details(finder, work, reason)


def group_meant(finder: Finder, work: Work) -> str | None:
    """One that has a quota, and nearly the name of the work's group or of one above it. A tenant's must be its own."""
    near = finder.groups_with_quotas.near(*(node.path for node in work.group.lineage))
    if work.tenant is not None:
        tenant = finder.pool.tenants.get(work.tenant)
        near = [path for path in near if tenant and f"{path}/".startswith(f"{tenant.group}/")]
    return near[0] if near else None


def _time_limit_details(work: Work) -> Details:
    asked = work.terms.time_limit or 0
    most = work.group.time_limit or 0
    path = next(node.path for node in work.group.lineage if node.quota.time_limit == most)
    message = f"asks for a time limit of {exact_span(asked)}, and {path} allows {exact_span(most)}"
    return Details(message, [QuotaLimit(path, "time_limit", asked, 0, most)])


def _ceiling_details(finder: Finder, work: Work, *, alone: bool) -> Details:
    tasks = finder.pool.tasks_of(work)
    limits = quotas.limits_in_the_way(work, asked_of_ceilings(finder, work, tasks, alone=alone), alone=alone)
    message = "; ".join(map(_limit_in_words, limits[:_MOST_IN_WORDS]))
    if shut_others_out(tasks):
        message += "; all that its exclusivity shuts others out of is counted"
    return Details(message, limits)


def _limit_in_words(limit: QuotaLimit) -> str:
    asked, used, most = (quantity(limit.resource, amount) for amount in (limit.asked, limit.used, limit.limit))
    return f"asks for {asked} {limit.resource}, and {limit.group} uses {used} of its {most}"


def larger_than_the_pool(pool: Pool, tasks: list[Task]) -> str | None:
    """In words, if they ask for more of some resource than all the hosts in service have."""
    totals = pool.hosts.totals
    over = {name: amount for name, amount in demand(tasks).items() if name != "tasks" and amount > totals[name]}
    if not over:
        return None
    asked = amounts({name: plain(name, amount) for name, amount in over.items()})
    there = amounts({name: plain(name, totals[name]) for name in over})
    return f"it is larger than the whole pool: it asks for {asked}, and the hosts in service have {there}"


def _host_details(finder: Finder, work: Work, reason: WaitReason) -> Details:
    """The hosts, counted by what stops them. For a job they are counted for one task, which the message names."""
    tasks = finder.pool.tasks_of(work)
    message = _held_in_words(finder, work, tasks) if reason == "HELD_FOR_OTHERS" else _IN_WORDS[reason]
    if reason == "INSUFFICIENT_RESOURCES" and len(tasks) > 1:
        message = larger_than_the_pool(finder.pool, tasks) or message
    task = tasks[0] if len(tasks) == 1 else _hardest(finder, one_of_each(tasks))
    if task is work:
        return Details(message, hosts=_tally_for(finder, task))
    left_over = _first_left_over(finder, task, tasks, _FENCES_OF[reason]) if reason in _FENCES_OF else None
    counted_for, hosts = left_over or (task.id, _tally_for(finder, task))
    return Details(f"{len(tasks)} to place together: {message}; hosts are counted for {counted_for}", hosts=hosts)


def _held_in_words(finder: Finder, work: Work, tasks: list[Task]) -> str:
    reserved = finder.reserved
    if holds_that_outrank(finder, tasks):
        return "room or quota is held for work of higher priority in its group"
    if quotas.is_withheld(reserved, tasks, HELD):
        return "what is left of the quota is held for work that has waited longer"
    must_leave_kept_room = reserved.unused and not reserved.rights(tasks).passes_kept
    if must_leave_kept_room and find(finder, work, tasks, ALL_FENCES & ~KEPT).places:
        return "the room is kept for other groups' guarantees; only preemptible work may borrow it"
    return _IN_WORDS["HELD_FOR_OTHERS"]


def holds_that_outrank(finder: Finder, tasks: list[Task]) -> list[Claim]:
    """The holds of higher priority in its own group that keep the work from room or quota which is free now."""
    pool = finder.pool
    path = tasks[0].group.path
    claims = pool.holds.by_priority.of_group.get(path, {}) | pool.holds.of_group.get(path, {})
    higher = [claim for claim in claims.values() if claim.priority > tasks[0].terms.priority]
    if not higher:
        return []
    rights = finder.reserved.rights(tasks)
    lacks_quota = quotas.is_withheld(finder.reserved, tasks, HELD)
    is_only_held = pool.hosts.mask(())
    for task in one_of_each(tasks)[:_MOST_TRIED]:
        causes = by_cause(blocks(finder, task))
        if "held" in causes:
            is_only_held |= causes["held"] & (sum(causes.values()) == 1)
    return [
        claim
        for claim in higher
        if rights.could_put_off(claim, pool)
        and (is_only_held[pool.holds.slots(claim)].any() or (lacks_quota and claim.groups))
    ]


def _first_left_over(finder: Finder, hardest: Task, tasks: list[Task], fences: int) -> tuple[str, HostTally] | None:
    """Places a gang's tasks in turn, on trial, and names and tallies the first that finds no host; or None.

    A tally for a task that would fit by itself would show no cause.
    """
    most = min(_MOST_TRIED, _MOST_LOOKS // max(1, finder.pool.hosts.slots))
    like_it = [task for task in tasks if task.shape is hardest.shape]
    others = [task for task in tasks if task.shape is not hardest.shape]
    with Trial(finder.pool) as trial:
        for placed, task in enumerate((like_it + others)[:most]):
            slot = finder.best(task, fences)
            if slot < 0:
                in_words = f"{task.id}, as if {placed} of them were placed" if placed else task.id
                return in_words, _tally_for(finder, task)
            trial.occupy([task], [(slot, finder.seat(task, slot))])
    return None


def _tally_for(finder: Finder, task: Task) -> HostTally:
    return tally(blocks(finder, task), finder.pool.hosts.present)


def _hardest(finder: Finder, kinds: list[Task]) -> Task:
    """The task that is furthest from having a place; or else the one that asks for most; or else the first."""

    def ease(index: int) -> tuple[bool, bool, bool, float, int]:
        task = kinds[index]
        matches_a_host = finder.filter(task).floor < BLOCKED
        fits_an_empty_host = finder.large_enough_host(task) >= 0
        fits_now = finder.best(task) >= 0
        return matches_a_host, fits_an_empty_host, fits_now, -largest_share(finder.pool, task), index

    return kinds[min(range(len(kinds)), key=ease)]
