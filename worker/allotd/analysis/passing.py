"""What would let work start that only other work keeps waiting. Each remedy is tried with the engine's own search."""

import bisect
from collections.abc import Iterator
from itertools import chain

import numpy as np
from msgspec import structs

from allotd.analysis.asking import supposing
from allotd.analysis.closest import Closeness
from allotd.analysis.obstacles import rows_under
from allotd.answers.explanation import Remedy
from allotd.engine.fit.finder import Finder
from allotd.engine.reserve.enforce.spares import Spares
from allotd.engine.search import could_ever_fit
from allotd.engine.search.find import fences_to_try, find_within_quota
from allotd.kernels.members import NO_RULE_SET
from allotd.kernels.rows import FENCES, SPARE
from allotd.messages.codes import WaitReason
from allotd.messages.events import QuotaLimit
from allotd.messages.quantities import resource_of
from allotd.messages.words import exact_span
from allotd.state.rules import rules_of
from allotd.state.trial import Trial
from allotd.state.work import Job, Task, Work, one_of_each

_MOST_LIFTED = 1_000  # tasks, in one try
_MOST_LOOKED_AT = 20_000  # running tasks
_STEPS = 20_000  # for all the tries, a task that is lifted being one
_MOST_LISTED = 100
_MOST_LIMITS_TRIED = 8


def passing_remedy(finder: Finder, work: Work, reason: WaitReason, limits: list[QuotaLimit]) -> Remedy | None:
    """None if none was found."""
    tries = _Tries(finder, work)
    if reason == "HELD_FOR_OTHERS":
        for limit in _limits_before_holds(finder, work):
            if tries.starts_with(time_limit=limit):
                words = f"give it a time limit of at most {exact_span(limit)}"
                return Remedy("shorten", f"{words}, so that it has gone when the room is needed", time_limit=limit)
        if not work.terms.preemptible and tries.starts_with(preemptible=True):
            return Remedy("borrow", "submit it as preemptible, so that it may borrow the room")
    ending = tries.fewest_to_end(_candidates(finder, work, limits))
    if not ending:
        return None
    ids = sorted(other.id for other in ending)
    return Remedy("end_work", "other work must end", work=ids[:_MOST_LISTED], count=len(ids))


def _limits_before_holds(finder: Finder, work: Work) -> list[float]:
    """One for each of the next holds' starts, the longest first. In whole minutes, less one for the change."""
    pool = finder.pool
    claims = [*pool.holds.claims.values(), *pool.holds.by_priority.claims_of(work.group.path)]
    now_with_grace = pool.time + pool.first_task(work).grace
    limits = {((claim.starts_by - now_with_grace) // 60 - 1) * 60 for claim in claims if claim.starts_by is not None}
    allowed = sorted(limit for limit in limits if 0 < limit <= (work.group.time_limit or limit))
    return allowed[:_MOST_LIMITS_TRIED][::-1]


class _Tries:
    def __init__(self, finder: Finder, work: Work) -> None:
        self._finder = finder
        self._work = work
        self._tasks = finder.pool.tasks_of(work)
        self._steps = 0

    def starts_with(self, **terms: object) -> bool:
        changed = structs.replace(self._work.terms, **terms)
        with Trial(self._finder.pool) as trial:
            for each in {self._work, *self._tasks}:
                trial.set(each, terms=changed)
            return self._has_places()

    def fewest_to_end(self, candidates: list[Work]) -> list[Work]:
        """Some whose end is enough, the earlier ones if it can. Unless the steps run out, each of them is needed."""
        enough = 1
        while not self._starts_without(candidates[:enough]):
            if enough >= len(candidates):
                return []
            enough *= 2
        others = candidates[:enough]

        # The shortest run that is enough ends with work that is needed. Then only what is before that can matter.
        needed: list[Work] = []
        while others and self._steps < _STEPS:
            length = bisect.bisect_left(
                range(len(others)), True, key=lambda end: self._starts_without(needed + others[:end])
            )
            needed += others[:length][-1:]
            others = others[: max(length - 1, 0)]
        return needed + others

    def _starts_without(self, works: list[Work]) -> bool:
        pool = self._finder.pool
        lifted = [task for work in works for task in (pool.running_tasks(work) if isinstance(work, Job) else [work])]
        self._steps += len(lifted) + 20 + len(pool.hosts.by_id) // 50 + 2 * self._finder.reserved.steps_to_keep_room
        with supposing(self._finder, lifted=lifted), Trial(pool) as trial:
            if pool.policy.spares:  # they are the emptiest hosts, so others may take their place
                before = np.flatnonzero(pool.room.rows[:, FENCES] & SPARE).tolist()
                trial.on_exit(lambda: _set_spares(self._finder, before))
                Spares(pool).choose()
                pool.begin_stage()
            return self._has_places()

    def _has_places(self) -> bool:
        fences = fences_to_try(self._finder, self._tasks)[-1]
        found = find_within_quota(self._finder, self._work, self._tasks, fences)
        self._steps += found.steps if found else 0
        return bool(found and found.places)


def _set_spares(finder: Finder, slots: list[int]) -> None:
    room = finder.pool.room
    room.fence(np.flatnonzero(room.rows[:, FENCES] & SPARE).tolist(), -SPARE)
    room.fence(slots, SPARE)


def _candidates(finder: Finder, work: Work, limits: list[QuotaLimit]) -> list[Work]:
    """Running work whose end might help, the likeliest first. A job stands for all its tasks."""
    pool = finder.pool
    tasks = pool.tasks_of(work)
    own_job = tasks[0].job
    found: dict[Work, None] = {}
    lifted = 0
    for task in chain(_under_limits(finder, work, limits), _on_likely_hosts(finder, tasks)):
        other = task if task.job is None or task.job is own_job else task.job
        is_own = own_job is not None and task.job is own_job and work is own_job
        if other not in found and not is_own:
            found[other] = None
            lifted += len(other.members) if isinstance(other, Job) else 1
        if lifted >= _MOST_LIFTED:
            break
    return list(found)


def _under_limits(finder: Finder, work: Work, limits: list[QuotaLimit]) -> Iterator[Task]:
    """For each limit, as much of the work under it as would make room, the largest first."""
    pool = finder.pool
    table = pool.table
    for limit in limits:
        resource = resource_of(limit.resource)
        under = rows_under(pool, limit)
        column = pool.groups.accounts.column(resource)
        uses = table.asks(under)[:, column or 0]
        largest_first = np.lexsort((table.columns.started[under], -uses))
        asked = sum(task.shape.amounts.get(resource, 0) for task in pool.tasks_of(work))
        ceilings = {(node.path, key): most for node, key, most in work.group.ceilings}
        most = ceilings[limit.group, limit.resource]
        excess = int(uses.sum()) + asked - most
        yield from table.at(under[largest_first[: uses[largest_first].cumsum().searchsorted(excess) + 1]])


def _on_likely_hosts(finder: Finder, tasks: list[Task]) -> Iterator[Task]:
    """What runs on the closest hosts, then on those that it would have in an empty pool, and then on any other."""
    pool = finder.pool
    order = Closeness(finder, tasks[0]).order().tolist()
    has_rules = any(task.shape.rules for task in one_of_each(tasks))
    places = could_ever_fit(finder, tasks).places if has_rules or len(tasks) > 1 else None
    in_an_empty_pool = [slot for slot, _ in places or ()]
    for slot in dict.fromkeys(order[: len(tasks)] + in_an_empty_pool):
        yield from _largest_first(pool.tasks_on(slot))

    # Rules reach further than one host.
    rows = pool.table.running_rows()
    rows = rows[np.argsort(pool.table.columns.started[rows])]
    keys = {key for task in one_of_each(tasks) for key in rules_of(task)}
    keys.update(key for there in pool.rules.exclusive.values() for key in there)
    with_rules = rows[pool.table.columns.rule_set[rows] != NO_RULE_SET][:_MOST_LOOKED_AT] if keys else rows[:0]
    yield from (task for task in pool.table.at(with_rules) if not keys.isdisjoint(rules_of(task)))
    for slot in order:
        yield from _largest_first(pool.tasks_on(slot))
    yield from pool.table.at(rows[:_MOST_LIFTED])


def _largest_first(tasks: list[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: (-task.shape.gpu, -task.shape.amounts.get("cpu", 0)))
