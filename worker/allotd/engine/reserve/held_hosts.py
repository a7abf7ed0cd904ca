"""Chooses the hosts to hold for a piece of work: those that it is likely to get soonest."""

import numpy as np

from allotd.engine.fit import rules
from allotd.engine.fit.finder import Finder
from allotd.engine.record import RoundRecord
from allotd.engine.search import search_emptied
from allotd.kernels.fit.scan import BLOCKED, fitting
from allotd.kernels.rows import CPU, FENCES, HELD, RANK, SPARE, Ints
from allotd.state.hosts import Host
from allotd.state.labels import ABSENT
from allotd.state.pool import Pool
from allotd.state.rules import binds_outsiders
from allotd.state.work import Task, Work, one_of_each

_TRIED_BEFORE = 1 << 20  # above any shortfall
_TASKS_EXAMINED = 1_000  # four times as many after each lapse
_MOST_TASKS_EXAMINED = 100_000


def choose_hosts(record: RoundRecord, finder: Finder, work: Work) -> tuple[str, ...]:
    """Empty if holding hosts would not help."""
    pool = record.pool
    tasks = pool.tasks_of(work)
    reluctance = _shortfall(pool, one_of_each(tasks))
    lapses = 0
    if setback := pool.holds.setbacks.get(work.id):
        lapses = setback.lapses
        for id in setback.tried:
            if host := pool.hosts.by_id.get(id):
                reluctance[host.slot] += _TRIED_BEFORE
    record.spend_scan()
    if len(tasks) > 1:
        found = search_emptied(finder, tasks, reluctance)
        record.steps += found.steps
        slots = [slot for slot, _ in found.places or ()]
    elif finder.best(tasks[0]) >= 0:  # then it is not hosts that it waits for
        slots = []
    else:
        candidates = _candidates(finder, tasks[0])
        tries = reluctance[candidates] // _TRIED_BEFORE
        candidates = candidates[tries == tries.min(initial=BLOCKED)]
        ranked = candidates[np.lexsort((pool.room.rows[candidates, RANK], reluctance[candidates]))]
        budget = min(_TASKS_EXAMINED << 2 * min(lapses, 10), _MOST_TASKS_EXAMINED)
        slots = _quickest(record, tasks[0], ranked, budget)
    return _with_exclusive_domains(pool, dict(zip(tasks, slots, strict=False)))


def _shortfall(pool: Pool, kinds: list[Task]) -> Ints:
    """How much of the largest ask each host lacks now, in thousandths, for its scarcest resource."""
    ask = np.max([pool.room.ask(task.shape)[CPU:] for task in kinds], axis=0)
    lacking = ((ask - pool.room.rows[:, CPU:].clip(0)) / ask.clip(1)).max(axis=1).clip(0, 1)
    shortfall: Ints = (1000 * lacking).astype(np.int64)
    return shortfall


def _candidates(finder: Finder, task: Task) -> Ints:
    """Hosts that the task could use once they had emptied."""
    pool, room, filter = finder.pool, finder.pool.room, finder.filter(task)
    large = np.empty(pool.hosts.slots, np.int64)
    fitting(room.capacity, room.all_devices, room.all_cells, room.ask(task.shape), large)
    fences = HELD if task.displaced else HELD | SPARE
    could = (large != 0) & (filter.bias < BLOCKED) & (room.rows[:, FENCES] & fences == 0)
    hard = [rule for rule in task.shape.rules if not rule.soft]
    for rule, (_, where) in zip(hard, rules.judge(pool, task, filter.usable)[0], strict=True):
        could &= pool.hosts.label(rule.level).codes != ABSENT if rule.kind == "exclusivity" else ~where
    return np.flatnonzero(could)


def _quickest(record: RoundRecord, task: Task, ranked: Ints, budget: int) -> list[int]:
    """Tasks that have run for long tend to run on, so take the host where only young ones need to leave."""
    best: tuple[float, int] | None = None
    for slot in ranked[:budget].tolist():
        host = record.pool.hosts.by_slot[slot]
        oldest = _oldest_in_the_way(record.pool, task, host)
        if best is None or oldest > best[0]:
            best = oldest, slot
        record.steps += 1 + len(host.tasks) // 4
        if (budget := budget - 1 - len(host.tasks)) <= 0 or oldest > task.since:
            break
    return [best[1]] if best else []


def _oldest_in_the_way(pool: Pool, task: Task, host: Host) -> float:
    """When the oldest task started that must leave, if the youngest leave first."""
    ask, free, since = pool.room.ask(task.shape)[CPU:], pool.room.rows[host.slot, CPU:].copy(), pool.time
    for other in reversed(host.tasks_in_order()):
        if (ask <= free.clip(0)).all():
            break
        free += pool.room.ask(other.shape)[CPU:]
        since = other.since
    return since


def _with_exclusive_domains(pool: Pool, chosen: dict[Task, int]) -> tuple[str, ...]:
    """A task that wants a rack to itself needs the whole rack held."""
    held = pool.hosts.mask(chosen.values())
    wanted = {(rule.level, slot) for task, slot in chosen.items() for rule in filter(binds_outsiders, task.shape.rules)}
    for level in {level for level, _ in wanted}:
        codes = pool.hosts.label(level).codes
        held |= np.isin(codes, [codes[slot] for wanted_level, slot in wanted if wanted_level == level])
    held &= pool.room.rows[:, FENCES] & HELD == 0
    return tuple(sorted(pool.hosts.by_slot[slot].id for slot in np.flatnonzero(held)))
