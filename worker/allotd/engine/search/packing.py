"""Puts a problem to the local search of `cheapest`, which knows only amounts, and mends what it overlooks."""

from collections.abc import Hashable

import numpy as np
from msgspec import structs

from allotd.engine.fit.finder import Place
from allotd.engine.search import offers
from allotd.engine.search.counting import caps_of
from allotd.engine.search.descent import Descent
from allotd.engine.search.offers import CHEAPEST, TIGHT
from allotd.engine.search.problem import Kind, Problem
from allotd.kernels.rows import DEVICE, GPU, PORTS, RANK, TASKS, Ints
from allotd.kernels.search.cheapest import STEPS_PER_PAIR_OF_TASKS, cheapest
from allotd.state.labels import Mask
from allotd.state.rules import RuleKey, traits

_KERNEL_STEPS_PER_LOOK = 10
_MOST_RULES = 16  # that become dimensions
_MOST_PAIRS = 20_000_000  # of a kind and a host; past that, kinds that the filter treats alike share their hosts


def repacked(problem: Problem, looks: int, start: list[Place] | None = None) -> list[Place] | None:
    """With a `start`, a placement that may cost less. Without, any placement."""
    pool = problem.pool
    if len({kind.access for kind in problem.kinds}) * problem.hosts > _MOST_PAIRS or problem.looks_to_hurry < 0:
        return None
    row_of, allowed = _allowed(problem, start)
    slots = np.flatnonzero(allowed.any(axis=0))
    tiers = offers.tiers_of(problem.finder.filter(problem.kinds[0].sample).bias[slots])
    slots = slots[np.lexsort((pool.room.rows[slots, RANK], tiers))]
    demand, free = _dimensions(problem, slots)
    kind_of = np.empty(len(problem.tasks), np.int64)
    for number, kind in enumerate(problem.kinds):
        kind_of[kind.tasks] = number
    cost = pool.hosts.price[slots] * (pool.room.rows[slots, TASKS] == 0) * (start is not None)
    steps = min(looks * _KERNEL_STEPS_PER_LOOK, STEPS_PER_PAIR_OF_TASKS * max(len(problem.tasks), 8) ** 2)
    problem.spend(20, 20 * len(slots) + steps // _KERNEL_STEPS_PER_LOOK)
    index_of = np.zeros(pool.hosts.slots, np.int64)
    index_of[slots] = np.arange(len(slots))
    known = None if start is None else index_of[[slot for slot, _ in start]]
    if known is not None and not _fits(demand[kind_of], free, known):
        known = None
    found = (
        cheapest(demand[kind_of], free, cost, row_of[kind_of], allowed[:, slots], known, steps) if len(slots) else None
    )
    if found is None:
        return None
    ordering = TIGHT if start is None else CHEAPEST
    return Descent(problem, ordering, dict(enumerate(slots[found].tolist()))).run()


def _fits(demand: Ints, free: Ints, hosts: Ints) -> bool:
    """A valid placement may not, where tasks word a rule differently."""
    left = np.maximum(free, 0)
    np.subtract.at(left, hosts, demand)
    return bool((left >= 0).all())


def _allowed(problem: Problem, start: list[Place] | None) -> tuple[Ints, Mask]:
    """Each kind's row, and the slots that a row allows. An affinity rule keeps the domain that it has in `start`."""
    hosts, exact = problem.pool.hosts, len(problem.kinds) * problem.hosts <= _MOST_PAIRS
    rows: dict[Hashable, int] = {}
    masks, row_of = list[Mask](), list[int]()
    for kind in problem.kinds:
        levels = [rule.level for rule in kind.rules.values() if traits(rule).gathers and not rule.soft]
        domains = [(level, int(hosts.label(level).codes[start[kind.tasks[0]][0]])) for level in levels] if start else []
        # The kernel tests amounts itself, but knows nothing of seats and rules.
        special = exact and (kind.rules or kind.ask[GPU] or kind.sample.shape.request.numa)
        if (key := (kind if special else kind.access, *domains)) not in rows:
            rows[key] = len(masks)
            masks.append(_open_to(problem, kind, bool(special)))
            for level, code in domains:
                masks[-1] &= hosts.label(level).codes == code
        row_of.append(rows[key])
    return np.array(row_of), np.array(masks)


def _open_to(problem: Problem, kind: Kind, special: bool) -> Mask:
    if not special:
        insider = {key: rule for key, rule in kind.rules.items() if traits(rule).excludes}
        soft = {key: structs.replace(rule, soft=True) for key, rule in insider.items()}
        kind = structs.replace(kind, ask=np.zeros_like(kind.ask), rules=soft)
    slots = offers.offer_for(problem, kind).hosts
    mask = np.zeros(problem.pool.hosts.slots, np.bool_)
    mask[slots] = True
    return mask


def _dimensions(problem: Problem, slots: Ints) -> tuple[Ints, Ints]:
    """What each kind asks and each host has: resources by name, ports, idle GPUs, and places under rules by host."""
    room, kinds = problem.pool.room, problem.kinds
    names = sorted({name for kind in kinds for name, _ in kind.sample.shape.request.resources})
    columns = [PORTS, *(room.columns[name] for name in names)]
    asks = np.array([kind.ask for kind in kinds])
    demand = [asks[:, columns], asks[:, GPU, None] // DEVICE]
    free = [room.rows[slots][:, columns], np.count_nonzero(room.devices[slots] >= DEVICE, axis=1)[:, None]]
    rules = {key: kind for kind in kinds for key in kind.rules if _caps_hosts(kind, key)}
    for key in list(rules)[:_MOST_RULES]:
        cap = caps_of(problem, structs.replace(rules[key], rules={key: rules[key].rules[key]}), len(problem.tasks))[
            key.level
        ]
        demand.append(np.array([[_caps_hosts(kind, key)] for kind in kinds], np.int64))
        free.append(cap[offers.codes_of(problem, key.level, slots)][:, None])
    return np.hstack(demand), np.hstack(free)


def _caps_hosts(kind: Kind, key: RuleKey) -> bool:
    """What a domain may not take, neither may one of its hosts."""
    return traits(key).caps and key in kind.rules and not kind.rules[key].soft
