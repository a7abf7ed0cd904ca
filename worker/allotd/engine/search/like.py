"""Places the tasks of one kind, where they would go one by one."""

from collections.abc import Mapping
from itertools import repeat

import numpy as np

from allotd.engine.fit.bias import MISS
from allotd.engine.search import offers
from allotd.engine.search.counting import counts_on_hosts, split_by_label
from allotd.engine.search.offers import TIGHT, HostOrder, Offer
from allotd.engine.search.placement import Placement
from allotd.engine.search.problem import FEW_PAIRS, Kind, Problem, Rules
from allotd.engine.search.seats import seated
from allotd.engine.steps import CALL, GO_THROUGH, KERNEL_PASS, SKIM
from allotd.kernels.compiler import bound
from allotd.kernels.rows import Ints
from allotd.kernels.search import fill as kernel
from allotd.kernels.search.fill import GPU_BITS, HOME, HOST, NOWHERE
from allotd.state.rules import is_preference, traits
from allotd.state.work import Place

# Asking the finder for each task is quicker for a few, and for one more with every so many hosts.
_FEW_TASKS = 6
_HOSTS_PER_TASK = 300
_HOSTS_PER_TASK_WITH_RULES = 1_000
_CHECKS_BESIDES_RULES = 2  # for each host that the kernel looks at: its key and its room


def place_like(
    problem: Problem,
    placement: Placement,
    kind: Kind,
    tasks: list[int],
    ordering: HostOrder,
    homes: Mapping[int, int],
    region: Ints | None = None,
) -> bool:
    """Adds as many of the tasks to the placement as it can, and returns whether that was all."""
    if region is None and not homes and _suits_the_finder(problem, kind, len(tasks), ordering):
        return _place_by_finder(problem, placement, kind, tasks)
    for batch in _batches(kind, tasks):
        if problem.looks_to_stop < 0:
            return False
        placement.occupy()
        offer = offers.offer_for(problem, kind, region, ask_plugins=True)
        own_homes = [homes.get(index, NOWHERE) for index in batch] if homes else None
        placed, places = _fill(problem, kind, batch, ordering, offer, own_homes)
        placement.add(placed, places)
        if len(placed) < len(batch):
            ran_out_of_looks = problem.looks_to_hurry < 0 and not ordering.tight
            if not ran_out_of_looks:
                return False
            return place_like(problem, placement, kind, placement.without_place(tasks), TIGHT, homes, region)
    return True


def place_at_home(
    problem: Problem,
    placement: Placement,
    kind: Kind,
    ordering: HostOrder,
    homes: Mapping[int, int],
    region: Ints | None,
) -> None:
    """Adds to the placement those of a kind's tasks that have no place yet, and whose homes can take them."""
    tasks = [index for index in placement.without_place(kind.tasks) if index in homes]
    if not tasks:
        return
    for batch in _batches(kind, tasks):
        if problem.looks_to_stop < 0:
            return
        placement.occupy()
        own_homes = [homes[index] for index in batch]
        hosts = np.unique(own_homes) if region is None else np.intersect1d(own_homes, region)
        offer = offers.offer_for(problem, kind, hosts, ask_plugins=True)
        placed, places = _fill(problem, kind, batch, ordering, offer, own_homes, homes_only=True)
        placement.add(placed, places)


def bias_in(problem: Problem, kind: Kind, ordering: HostOrder, offer: Offer, tasks: int) -> Ints:
    """The offer's bias, as this ordering has it."""
    if ordering.cheapest:
        return offers.priced_bias(problem, offer, counts_on_hosts(problem, kind, offer.hosts, tasks))
    return np.zeros_like(offer.bias) if ordering.tight else offer.bias


def _batches(kind: Kind, tasks: list[int]) -> list[list[int]]:
    """All the tasks at once; or singly, since a plug-in that reads load must see each placed before the next."""
    return [[index] for index in tasks] if kind.reads_load else [tasks]


def _suits_the_finder(problem: Problem, kind: Kind, tasks: int, ordering: HostOrder) -> bool:
    """Whether asking the finder for each task gives the same places as a pass over the hosts, and sooner."""
    must_pack = ordering.tight and problem.looks_to_hurry > 0
    if kind.reads_load or must_pack or problem.homes or kind.closed is not None:
        return False
    if not kind.rules:
        return tasks <= _FEW_TASKS + problem.hosts // _HOSTS_PER_TASK
    # Under exclusivity or a preference, the finder may have to look at every host for each task.
    is_slow = kind.excludes or any(map(is_preference, kind.rules.values()))
    would_choose_otherwise = ordering.tight or kind.sample.last_host
    if is_slow or would_choose_otherwise:
        return False
    return tasks <= problem.hosts // _HOSTS_PER_TASK_WITH_RULES


def _place_by_finder(problem: Problem, placement: Placement, kind: Kind, tasks: list[int]) -> bool:
    finder = problem.finder
    problem.spend(SKIM, problem.hosts)
    problem.spend_on_filter(kind.sample.shape.request)
    for index in tasks:
        placement.occupy()
        problem.spend(CALL, times=1 + len(kind.rules))
        slot = finder.best(kind.sample, kind.fences)
        if slot < 0:
            return False
        placement.add_one(index, (slot, finder.seat(kind.sample, slot)))
    return True


def _fill(
    problem: Problem,
    kind: Kind,
    tasks: list[int],
    ordering: HostOrder,
    offer: Offer,
    homes: list[int] | None,
    *,
    homes_only: bool = False,
) -> tuple[list[int], list[Place]]:
    """Chooses among the offered hosts for all the tasks, in one kernel call. `homes` has a slot for each, or NOWHERE.

    Returns the tasks that got a place, and their places. The pool is not changed.
    """
    hosts = offer.hosts
    if not len(hosts):
        return [], []
    bias = bias_in(problem, kind, ordering, offer, len(tasks))
    rules = _rules_to_count(kind, ordering)

    # The kernel keeps a heap of hosts for each bucket. For a large problem, the domains of the `coarse` rules, which
    # come first, have buckets of their own, so that a full domain is ruled out at once. Otherwise one has all hosts.
    coarse = 0
    bucket_starts = np.array((0, len(hosts)))
    if len(tasks) > 1 and len(tasks) * len(hosts) > FEW_PAIRS:
        rules, coarse, bucket_of = _sort_into_buckets(problem, rules, hosts)
        if bucket_of is not None:
            order = np.argsort(bucket_of)
            hosts = hosts[order]
            bias = bias[order]
            bucket_starts = np.concatenate(([0], np.cumsum(np.bincount(bucket_of))))
    if homes_only:
        bucket_starts = bucket_starts[:1]  # with no bucket, there is nowhere else to go

    # The kernel gets a row for each task, with its home, and fills in its place. Both name a host by its index here.
    chosen = np.empty((len(tasks), kernel.PLACE), np.int64)
    chosen.fill(NOWHERE)
    if homes:
        index_of = np.full(problem.pool.hosts.slots + 1, NOWHERE, np.int64)  # the last entry is for NOWHERE itself
        index_of[hosts] = np.arange(len(hosts))
        chosen[:, HOME] = index_of[homes]

    problem.spend(KERNEL_PASS, len(hosts))
    tables = offers.tables_for(problem, kind, ordering)
    heap = np.empty((len(hosts), kernel.HEAP_ROW), np.int64)
    offered = kernel.Candidates(hosts, bias, bias.copy(), bucket_starts, heap)
    table = offers.rule_table(problem, kind, rules, 0 if ordering.tight else MISS)
    looks_left = problem.looks_to_stop if ordering.tight else problem.looks_to_hurry
    most_looks = looks_left // (_CHECKS_BESIDES_RULES + len(rules))
    looks = bound(kernel.fill, tables, kind.ask, offered, table, coarse, chosen, ordering.tight, most_looks)()
    spend_on_fill(problem, len(tasks), len(rules), looks)

    some_have_no_place = NOWHERE in chosen[:, HOST].tolist()
    if some_have_no_place:
        placed = np.flatnonzero(chosen[:, HOST] != NOWHERE)
        tasks = [tasks[row] for row in placed.tolist()]
        chosen = chosen[placed]
    slots = hosts[chosen[:, HOST]].tolist()
    return tasks, read_places(problem, kind, tasks, slots, chosen)


def spend_on_fill(problem: Problem, tasks: int, rules: int, looks: int) -> None:
    """Pays for one call of the kernel, which has reported so many looks."""
    problem.spend(CALL)
    problem.spend(KERNEL_PASS, looks, times=_CHECKS_BESIDES_RULES + rules)
    problem.spend(GO_THROUGH, tasks)


def _rules_to_count(kind: Kind, ordering: HostOrder) -> Rules:
    """The rules that the kernel must apply. The offer has settled exclusivity, and packing ignores soft rules."""
    if not (kind.excludes or ordering.tight):
        return kind.rules
    rules = {key: rule for key, rule in kind.rules.items() if not traits(rule).excludes}
    return {key: rule for key, rule in rules.items() if not rule.soft} if ordering.tight else rules


def _sort_into_buckets(problem: Problem, rules: Rules, hosts: Ints) -> tuple[Rules, int, Ints | None]:
    """Groups hosts by their domains under the coarse rules, those with few domains, which then judge a bucket at once.

    Returns the rules with the coarse ones first, how many those are, and each host's bucket if there are any.
    """
    if all(key.level == "host" for key in rules):
        return rules, 0, None
    widest_first = sorted(rules, key=lambda key: problem.count_domains(key.level))
    coarse = 0
    bucket_of = None
    for key in widest_first:
        finer, buckets = split_by_label(problem, bucket_of, offers.codes_of(problem, key.level, hosts))
        if buckets * buckets > 4 * len(hosts):  # each task looks at every bucket
            break
        coarse += 1
        bucket_of = finer
    return {key: rules[key] for key in widest_first}, coarse, bucket_of


def read_places(problem: Problem, kind: Kind, tasks: list[int], slots: list[int], chosen: Ints) -> list[Place]:
    """The places of tasks on these slots, with the seats that the kernel has written in `chosen`."""
    if kind.sample.shape.has_seat:
        return seated(problem, tasks, slots, chosen[:, GPU_BITS:].tolist())
    return list(zip(slots, repeat(None)))
