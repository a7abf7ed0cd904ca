"""Places like tasks in one step, where they would go one by one."""

from collections.abc import Mapping
from itertools import repeat

import numpy as np

from allotd.engine.fit.bias import MISS
from allotd.engine.fit.finder import Place
from allotd.engine.search import offers
from allotd.engine.search.counting import counts_on_hosts, parts_of
from allotd.engine.search.offers import TIGHT, HostOrder, Offer
from allotd.engine.search.problem import FEW_PAIRS, Kind, Problem
from allotd.engine.search.seats import seated
from allotd.engine.search.trial import Trial
from allotd.kernels.compiler import bound
from allotd.kernels.rows import Ints
from allotd.kernels.search import fill as kernel
from allotd.kernels.search.fill import GPU_BITS, HOME, HOST, NOWHERE
from allotd.messages.commands import Rule
from allotd.state.rules import RuleKey, traits

_Rules = list[tuple[RuleKey, Rule]]
# Asking the finder for each task is quicker for a few, and for one more with every so many hosts.
_FEW_TASKS, _HOSTS_PER_TASK = 6, 300


def place_like(
    problem: Problem,
    trial: Trial,
    kind: Kind,
    tasks: list[int],
    ordering: HostOrder,
    homes: Mapping[int, int],
    region: Ints | None = None,
    *,
    homes_only: bool = False,
) -> bool:
    """Adds to the trial as many of the tasks as it can, and returns whether that was all."""
    must_pack = ordering.tight and problem.looks_to_hurry > 0
    plain = not (kind.rules or kind.reads_load or must_pack or homes or problem.homes) and region is None
    if plain and len(tasks) <= _FEW_TASKS + problem.hosts // _HOSTS_PER_TASK:
        problem.spend(1, problem.hosts // 4)
        problem.pay_for_filter(kind.sample.shape.request)
        return all(_ask_finder(problem, trial, kind, index) for index in tasks)
    whole = True
    for batch in [[index] for index in tasks] if kind.reads_load else [tasks]:
        if problem.looks_to_stop < 0:
            return False
        trial.show()
        slots = [homes.get(index, NOWHERE) for index in batch] if homes else None
        if homes_only:
            away = np.unique(slots or [])
            hosts = away[away != NOWHERE] if region is None else np.intersect1d(away, region)
        offer = offers.offer_for(problem, kind, hosts if homes_only else region, ask_plugins=True)
        placed, places = _fill(problem, kind, batch, ordering, offer, slots, homes_only)
        trial.add(placed, places)
        if len(placed) < len(batch) and problem.looks_to_hurry < 0 and not (ordering.tight or homes_only):
            rest = [index for index in tasks if index not in trial.places]
            return place_like(problem, trial, kind, rest, TIGHT, homes, region)
        whole &= len(placed) == len(batch)
        if not (whole or homes_only):
            break
    return whole


def bias_in(problem: Problem, kind: Kind, ordering: HostOrder, offer: Offer, tasks: int) -> Ints:
    """The offer's bias, as this ordering has it."""
    if ordering.cheapest:
        return offers.priced_bias(problem, ordering, offer, counts_on_hosts(problem, kind, offer.hosts, tasks))
    return np.zeros_like(offer.bias) if ordering.tight else offer.bias


def _ask_finder(problem: Problem, trial: Trial, kind: Kind, index: int) -> bool:
    trial.show()
    problem.spend(1)
    slot = problem.finder.best(kind.sample, kind.fences)
    if slot >= 0:
        trial.add([index], [(slot, problem.finder.seat(kind.sample, slot))])
    return slot >= 0


def _fill(
    problem: Problem,
    kind: Kind,
    tasks: list[int],
    ordering: HostOrder,
    offer: Offer,
    homes: list[int] | None,
    only: bool,
) -> tuple[list[int], list[Place]]:
    if not len(offer.hosts):
        return [], []
    hosts, bias = offer.hosts, bias_in(problem, kind, ordering, offer, len(tasks))
    rules = [
        (k, rule) for k, rule in kind.rules.items() if not (traits(rule).excludes or (rule.soft and ordering.tight))
    ]
    rules, coarse, bucket = _bucketed(problem, rules, hosts, len(tasks))
    buckets = np.array([0, len(hosts)])
    if bucket is not None:
        order = np.argsort(bucket)
        hosts, bias, buckets = hosts[order], bias[order], np.concatenate(([0], np.cumsum(np.bincount(bucket))))

    places = np.empty((len(tasks), kernel.PLACE), np.int64)
    places.fill(NOWHERE)
    if homes:
        index_of = np.full(problem.pool.hosts.slots + 1, NOWHERE, np.int64)
        index_of[hosts] = np.arange(len(hosts))
        places[:, HOME] = index_of[homes]
    keys, heap = offers.keys_of(problem, kind, ordering, hosts, bias), np.empty((len(hosts), 3), np.int64)
    offered = kernel.Candidates(hosts, bias, keys, buckets[:1] if only else buckets, heap)
    table = offers.rule_table(problem, kind, dict(rules), 0 if ordering.tight else MISS)
    tables = offers.scorer_for(problem, kind, ordering).tables
    most_looks = (problem.looks_to_stop if ordering.tight else problem.looks_to_hurry) // (2 + len(rules))
    looks = bound(kernel.fill, tables, kind.ask, offered, table, coarse, places, ordering.tight, most_looks)()
    problem.spend(3 + len(rules), looks * (2 + len(rules)) + 50 * len(tasks))

    if NOWHERE in places[:, HOST].tolist():
        placed = np.flatnonzero(places[:, HOST] != NOWHERE)
        tasks, places = [tasks[index] for index in placed.tolist()], places[placed]
    slots = hosts.take(places[:, HOST]).tolist()
    if kind.sample.shape.has_seat:
        return tasks, seated(problem, tasks, slots, places[:, GPU_BITS:].tolist())
    return tasks, list(zip(slots, repeat(None)))


def _bucketed(problem: Problem, rules: _Rules, hosts: Ints, tasks: int) -> tuple[_Rules, int, Ints | None]:
    """The rules, coarse ones first; how many those are; and each host's bucket, if there are several."""
    if tasks == 1 or tasks * len(hosts) <= FEW_PAIRS or all(rule.level == "host" for _, rule in rules):
        return rules, 0, None
    labels = problem.pool.hosts
    rules = sorted(rules, key=lambda item: len(labels.label(item[0].level).code_of))
    coarse, bucket = 0, None
    for _, rule in rules:
        finer, buckets = parts_of(problem, bucket, offers.codes_of(problem, rule.level, hosts))
        if buckets * buckets > 4 * len(hosts):
            break
        coarse, bucket = coarse + 1, finer
    return rules, coarse, bucket
