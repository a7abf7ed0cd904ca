"""Places like tasks in one step, where they would go one by one."""

from collections.abc import Mapping
from itertools import repeat

import numpy as np

from allotd.engine.fit.bias import MISS
from allotd.engine.fit.finder import Place
from allotd.engine.fit.rules import MOST_MISSES
from allotd.engine.search import offers
from allotd.engine.search.counting import counts_on_hosts, parts_of
from allotd.engine.search.offers import Manner, Offer
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.search.seats import seated
from allotd.engine.search.trial import Trial
from allotd.kernels.rows import Ints
from allotd.kernels.search import fill as kernel
from allotd.kernels.search.fill import GPU_BITS, HOME, HOST, NOWHERE
from allotd.messages.commands import Rule
from allotd.state.rules import RuleKey

RULE_KINDS = {
    "affinity": kernel.AFFINITY,
    "diversity": kernel.DIVERSITY,
    "quorum": kernel.QUORUM,
    "balance": kernel.BALANCE,
    "exclusivity": kernel.EXCLUSIVITY,
}
_Rules = list[tuple[RuleKey, Rule]]
# Asking the finder for each task is quicker for a few, and for one more with every so many hosts.
_FEW_TASKS, _HOSTS_PER_TASK = 6, 300


def place_like(
    problem: Problem,
    trial: Trial,
    kind: Kind,
    tasks: list[int],
    manner: Manner,
    homes: Mapping[int, int],
    region: Ints | None = None,
    *,
    homes_only: bool = False,
) -> bool:
    """Adds to the trial as many of the tasks as it can, and returns whether that was all."""
    plain = not (kind.rules or kind.reads_load or manner.tight or homes or problem.homes) and region is None
    if plain and len(tasks) <= _FEW_TASKS + problem.hosts // _HOSTS_PER_TASK:
        problem.spend(1, problem.hosts // 2)
        return all(_ask_finder(problem, trial, kind, index) for index in tasks)
    whole = True
    for batch in [[index] for index in tasks] if kind.reads_load else [tasks]:
        trial.show()
        slots = [homes.get(index, NOWHERE) for index in batch] if homes else None
        if homes_only:
            away = np.unique(slots or [])
            hosts = away[away != NOWHERE] if region is None else np.intersect1d(away, region)
        offer = offers.offer_for(problem, kind, hosts if homes_only else region, ask_plugins=True)
        placed, places = _fill(problem, kind, batch, manner, offer, slots, homes_only)
        trial.add(placed, places)
        whole &= len(placed) == len(batch)
        if not (whole or homes_only):
            break
    return whole


def bias_in(problem: Problem, kind: Kind, manner: Manner, offer: Offer, tasks: int) -> Ints:
    """The offer's bias, as this manner has it."""
    if manner.prices is not None:
        return offers.priced_bias(problem, manner, offer, counts_on_hosts(problem, kind, offer.hosts, tasks))
    return np.zeros_like(offer.bias) if manner.tight else offer.bias


def _ask_finder(problem: Problem, trial: Trial, kind: Kind, index: int) -> bool:
    trial.show()
    problem.spend(1)
    slot = problem.finder.best(kind.sample, kind.fences)
    if slot >= 0:
        trial.add([index], [(slot, problem.finder.seat(kind.sample, slot))])
    return slot >= 0


def _fill(
    problem: Problem, kind: Kind, tasks: list[int], manner: Manner, offer: Offer, homes: list[int] | None, only: bool
) -> tuple[list[int], list[Place]]:
    if not len(offer.hosts):
        return [], []
    hosts, bias = offer.hosts, bias_in(problem, kind, manner, offer, len(tasks))
    rules = [
        item for item in kind.rules.items() if item[1].kind != "exclusivity" and not (item[1].soft and manner.tight)
    ]
    rules, coarse, bunch = _bunched(problem, rules, hosts, len(tasks))
    bunches = np.array([0, len(hosts)])
    if bunch is not None:
        order = np.argsort(bunch)
        hosts, bias, bunches = hosts[order], bias[order], np.concatenate(([0], np.cumsum(np.bincount(bunch))))

    places = np.full((len(tasks), kernel.PLACE), NOWHERE, np.int64)
    if homes:
        index_of = np.full(problem.pool.hosts.slots + 1, NOWHERE, np.int64)
        index_of[hosts] = np.arange(len(hosts))
        places[:, HOME] = index_of[homes]
    room, scoring = problem.pool.room, offers.scorer_for(problem, kind, manner).scoring
    terms, domains, counts, usable = _tables(problem, kind, rules, hosts, manner)
    world = room.rows, room.capacity, room.devices, room.cells, scoring, kind.ask
    offered = hosts, bias, offers.keys_of(problem, kind, manner, hosts, bias), bunches[:1] if only else bunches
    heap = np.empty((len(hosts), 3), np.int64)
    looks = kernel.fill(*world, *offered, terms, coarse, domains, counts, usable, places, heap, manner.tight)
    problem.spend(3 + len(rules), looks * (2 + len(rules)) + 50 * len(tasks))

    placed = np.flatnonzero(places[:, HOST] != NOWHERE)
    if len(placed) < len(tasks):
        tasks, places = [tasks[index] for index in placed.tolist()], places[placed]
    slots = hosts[places[:, HOST]].tolist()
    if kind.sample.shape.has_seat:
        return tasks, seated(problem, tasks, slots, places[:, GPU_BITS:].tolist())
    return tasks, list(zip(slots, repeat(None)))


def _bunched(problem: Problem, rules: _Rules, hosts: Ints, tasks: int) -> tuple[_Rules, int, Ints | None]:
    """The rules, coarse ones first; how many those are; and each host's bunch, if there are several."""
    if tasks == 1 or all(rule.level == "host" for _, rule in rules):
        return rules, 0, None
    labels = problem.pool.hosts
    rules = sorted(rules, key=lambda item: len(labels.label(item[1].level).code_of))
    coarse, bunch = 0, None
    for _, rule in rules:
        finer, bunches = parts_of(problem, bunch, offers.codes_of(problem, rule.level, hosts))
        if bunches * bunches > 4 * len(hosts):
            break
        coarse, bunch = coarse + 1, finer
    return rules, coarse, bunch


def _tables(problem: Problem, kind: Kind, rules: _Rules, hosts: Ints, manner: Manner) -> tuple[Ints, Ints, Ints, Ints]:
    members = [offers.members_by_domain(problem, key) for key, _ in rules]
    terms = np.zeros((len(rules), kernel.TERMS), np.int64)
    domains = np.empty((len(rules), len(hosts)), np.int64)
    counts = np.zeros((len(rules), max(map(len, members), default=0)), np.int64)
    usable = np.empty_like(counts)
    for row, (key, rule) in enumerate(rules):
        mark = int(members[row].sum()) if rule.kind == "affinity" else 0
        at_mark = listed = 0
        if rule.kind == "balance" and (listed := len(codes := offers.usable_domains(problem, kind, rule.level))):
            usable[row, :listed] = codes
            mark = int(members[row][codes].min())
            at_mark = int(np.count_nonzero(members[row][codes] == mark))
        most, miss = offers.cap_of(problem, key, rule), 0 if manner.tight else MISS
        terms[row] = RULE_KINDS[rule.kind], most, not rule.soft, miss, MOST_MISSES, mark, at_mark, listed
        domains[row] = problem.pool.hosts.label(rule.level).codes.take(hosts)
        counts[row, : len(members[row])] = members[row]
    return terms, domains, counts, usable
