"""The hosts that are open to a kind of task as things stand, before the rules that count members have their say."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from allotd.engine.fit import rules
from allotd.engine.fit.bias import MISS, SHARED, block
from allotd.engine.fit.scoring import Scorer
from allotd.engine.fit.views import NO_RULES
from allotd.engine.search.problem import Kind, Problem
from allotd.kernels.compiler import bound
from allotd.kernels.fit.rules import DOMAINS, IS_OPEN, RuleTable
from allotd.kernels.fit.scan import BLOCKED, add_scores
from allotd.kernels.rows import ANY_EXCLUSIVE, EXCLUSIVE, TASKS, Ints
from allotd.kernels.search.room import count_down, how_many, open_hosts
from allotd.messages.commands import Rule, Terms
from allotd.state.labels import Mask
from allotd.state.rules import RuleKey, is_preference, traits

_PACK = Terms(strategy="pack")
_MOST_TIERS = BLOCKED // SHARED // 2


class HostOrder(Struct, frozen=True):
    """How hosts are ordered. The default is the order in docs/placement.md."""

    tight: bool = False  # pack, whatever the strategy, the preferences and the soft rules say
    cheapest: bool = False  # first the lowest price for each task that a host can take. Only when tight.


TIGHT, CHEAPEST = HostOrder(tight=True), HostOrder(tight=True, cheapest=True)


class Offer(NamedTuple):
    hosts: Ints  # slots, each with room for one task at least
    bias: Ints  # one for each of them


def _standing(problem: Problem, kind: Kind, ask_plugins: bool) -> tuple[Ints, int]:
    """A bias for every host, and the fences that it leaves to obey."""
    pool, finder, task = problem.pool, problem.finder, kind.sample
    filter, fences = finder.filter(task), kind.fences
    bias = filter.bias
    problem.pay_for_filter(task.shape.request)
    if ask_plugins and kind.reads_load:
        bias = np.where(filter.usable, bias + filter.moving_costs(), BLOCKED)
        block(bias, filter.moving_blocks() if fences & EXCLUSIVE else ())
        problem.spend(5, 2 * problem.hosts)
    if kind.excludes and any(traits(key).excludes and pool.rules.members[key].placed for key in kind.rules):
        bias, fences = np.where(rules.shut_out(pool, task), BLOCKED, bias), fences & ~ANY_EXCLUSIVE
        problem.spend(2, problem.hosts)
    return bias, fences


def has_room(
    problem: Problem, kind: Kind, key: RuleKey | None = None, bar: int = BLOCKED, region: Ints | None = None
) -> Mask | None:
    """The domains of one of its rules that might hold a kind, on hosts with a bias below `bar`; None if there are none.

    It is one quick pass, which knows a rule's cap on each host but not on several together.
    """
    bias, fences = _standing(problem, kind, False)
    table, tables = rule_table(problem, kind, kind.rules), problem.finder.scorer(kind.sample).tables
    level = list(kind.rules).index(key) if key else -1
    wanted = np.empty(table.terms[level, DOMAINS] if key else 1, np.int64)
    wanted.fill(len(kind.tasks))
    hosts = np.arange(len(bias)) if region is None else region
    problem.spend(1, problem.hosts // 4)
    is_enough = bound(count_down, tables, kind.ask, hosts, bias, bar, fences, table, level, wanted)()
    return wanted == 0 if is_enough else None


def offer_for(problem: Problem, kind: Kind, region: Ints | None = None, *, ask_plugins: bool = False) -> Offer:
    """`region` lists the only slots to consider. Without `ask_plugins`, more load can only make the offer smaller."""
    pool, room, (bias, fences) = problem.pool, problem.pool.room, _standing(problem, kind, ask_plugins)
    problem.spend(2, problem.hosts if region is None else len(region))
    hosts = np.arange(pool.hosts.slots) if region is None else region.copy()
    hosts = hosts[: open_hosts(room.rows, room.devices, room.cells, kind.ask, bias, fences, hosts)]
    for rule in kind.rules.values():
        if not rule.soft and rule.level != "host":
            hosts = hosts[pool.hosts.label(rule.level).codes[hosts].nonzero()]  # ABSENT is 0
    bias = bias[hosts]
    # Placing members changes no domain's verdict on exclusivity, so it is settled here once.
    for key, rule in [item for item in kind.rules.items() if traits(item[1]).excludes] if kind.excludes else ():
        costs = rules.by_domain(rule_table(problem, kind, {key: rule}))[0].take(codes_of(problem, key.level, hosts))
        hosts, bias = hosts[costs < BLOCKED], (bias + costs)[costs < BLOCKED]
        problem.spend(3, problem.hosts)
    return Offer(hosts, bias)


def rule_table(problem: Problem, kind: Kind, some: Mapping[RuleKey, Rule], miss_cost: int = MISS) -> RuleTable:
    if not some:
        return NO_RULES
    for key in some:
        problem.looks += 200 + len(problem.pool.rules.members[key].placed)
    return problem.finder.rule_tables.loaded(some, problem.finder.filter(kind.sample), miss_cost)


def codes_of(problem: Problem, level: str, hosts: Ints) -> Ints:
    return problem.pool.hosts.label(level).codes.take(hosts).astype(np.int64)


def members_by_domain(problem: Problem, key: RuleKey) -> Ints:
    members = problem.pool.rules.members[key]
    problem.looks += len(members.placed)
    return members.by_domain(len(problem.pool.hosts.label(key.level).values))


def usable_domains(problem: Problem, kind: Kind, key: RuleKey) -> Ints:
    """The codes among which a rule that balances looks for the emptiest."""
    problem.spend(1, problem.hosts // 4)
    return np.flatnonzero(rule_table(problem, kind, {key: kind.rules[key]}).counts[0, IS_OPEN])


def room_for(problem: Problem, ask: Ints, hosts: Ints, counts: Ints) -> Ints:
    """`counts`, lowered to how many of the ask each host has room for."""
    room = problem.pool.room
    how_many(room.rows, room.devices, room.cells, ask, hosts, counts)
    problem.spend(1, 2 * len(hosts))
    return counts


def scorer_for(problem: Problem, kind: Kind, ordering: HostOrder) -> Scorer:
    return problem.finder.scorer(structs.replace(kind.sample, terms=_PACK) if ordering.tight else kind.sample)


def keys_of(problem: Problem, kind: Kind, ordering: HostOrder, hosts: Ints, bias: Ints) -> Ints:
    bound(add_scores, scorer_for(problem, kind, ordering).tables, kind.ask, hosts, keys := bias.copy())()
    problem.spend(1, len(hosts))
    return keys


def with_soft_rules(problem: Problem, kind: Kind, offer: Offer) -> Ints:
    """The offer's bias, with what the members that are placed by now add to it."""
    if not any(is_preference(rule) and not traits(rule).excludes for rule in kind.rules.values()):
        return offer.bias
    problem.spend(3 * len(kind.rules), problem.hosts * len(kind.rules))
    return problem.finder.bias(kind.sample, EXCLUSIVE).take(offer.hosts).clip(max=BLOCKED // 2)


def tiers_of(bias: Ints) -> Ints:
    """What comes before the score in the order of hosts."""
    return (bias + SHARED // 2) // SHARED


def prices_of(problem: Problem, ordering: HostOrder, hosts: Ints, counts: Ints) -> Ints:
    """What each task would cost on each host. One that runs something is paid for."""
    prices: Ints = problem.pool.hosts.price[hosts] * (problem.pool.room.rows[hosts, TASKS] == 0) * ordering.cheapest
    return -(-prices // np.maximum(counts, 1))


def priced_bias(problem: Problem, ordering: HostOrder, offer: Offer, counts: Ints) -> Ints:
    """The lowest penalty first, then the usual tiers, then the hosts that take the most."""
    columns = np.array([-counts, tiers_of(offer.bias), prices_of(problem, ordering, offer.hosts, counts)])
    order = np.lexsort(columns)
    tiers = np.zeros(len(order), np.int64)
    tiers[order[1:]] = np.cumsum(np.diff(columns[:, order]).any(axis=0))
    problem.spend(4, 15 * len(order))
    return np.minimum(tiers, _MOST_TIERS) * SHARED
