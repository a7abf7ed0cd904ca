"""The hosts that are open to a kind of task as things stand, before the rules that count members have their say."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from allotd.engine.fit import rules
from allotd.engine.fit.bias import MISS, SHARED, block
from allotd.engine.fit.index import NO_RULES
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.steps import (
    ASK_PLUGINS,
    KERNEL_PASS,
    LOAD_RULE,
    LOOK,
    NUMPY_PASS,
    SEVERAL_PASSES,
    SKIM,
    SORT_HOSTS,
)
from allotd.kernels.compiler import bound
from allotd.kernels.fit.rules import DOMAINS, IS_OPEN, RuleTable
from allotd.kernels.fit.scan import BLOCKED, add_scores
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import ANY_EXCLUSIVE, EXCLUSIVE, RANK, TASKS, Ints
from allotd.kernels.search.room import WHOLE_POOL, count_down, how_many, open_hosts
from allotd.messages.commands import Rule
from allotd.state.labels import Mask
from allotd.state.rules import RuleKey, is_preference, traits

_MOST_TIERS = BLOCKED // SHARED // 2


class HostOrder(Struct, frozen=True):
    """How hosts are ordered."""

    tight: bool = False  # pack, whatever the strategy, the preferences and the soft rules say
    cheapest: bool = False  # first the lowest price for each task that a host can take. Only when tight.


USUAL = HostOrder()  # the order in docs/placement.md
TIGHT = HostOrder(tight=True)
CHEAPEST = HostOrder(tight=True, cheapest=True)


class Offer(NamedTuple):
    hosts: Ints  # slots, each with room for one task at least
    bias: Ints  # one for each of them


def offer_for(problem: Problem, kind: Kind, region: Ints | None = None, *, ask_plugins: bool = False) -> Offer:
    """The hosts that have room for one task of a kind, with their bias. `region` lists the only slots to consider.

    Without `ask_plugins`, more load can only make the offer smaller.
    """
    pool = problem.pool
    room = pool.room
    bias, fences = _bias_and_fences(problem, kind, ask_plugins)
    problem.spend(NUMPY_PASS, problem.hosts if region is None else len(region))
    hosts = np.arange(pool.hosts.slots) if region is None else region.copy()
    found = open_hosts(room.rows, room.devices, room.cells, kind.ask, bias, fences, hosts)
    hosts = hosts[:found]
    for rule in kind.rules.values():
        if not rule.soft and rule.level != "host":
            has_label = pool.hosts.label(rule.level).codes[hosts].nonzero()  # ABSENT is 0
            hosts = hosts[has_label]
    offer = Offer(hosts, bias[hosts])
    return _under_exclusivity(problem, kind, offer) if kind.excludes else offer


def _under_exclusivity(problem: Problem, kind: Kind, offer: Offer) -> Offer:
    """Applies the kind's own rules of exclusivity. Once is enough: placing members changes no verdict of theirs."""
    hosts, bias = offer
    for key, rule in kind.rules.items():
        if traits(rule).excludes:
            costs_by_domain, _ = rules.by_domain(rule_table(problem, kind, {key: rule}))
            costs = costs_by_domain.take(codes_of(problem, key.level, hosts))
            is_allowed = costs < BLOCKED
            hosts = hosts[is_allowed]
            bias = (bias + costs)[is_allowed]
            problem.spend(SEVERAL_PASSES, problem.hosts)
    return Offer(hosts, bias)


def _bias_and_fences(problem: Problem, kind: Kind, ask_plugins: bool) -> tuple[Ints, int]:
    """A bias for every host, and the fences that it leaves to obey."""
    task = kind.sample
    filter = problem.finder.filter(task)
    problem.spend_on_filter(task.shape.request)
    bias = filter.bias
    fences = kind.fences
    if ask_plugins and kind.reads_load:
        bias = np.where(filter.usable, bias + filter.load_costs(), BLOCKED)
        if fences & EXCLUSIVE:
            block(bias, filter.load_blocks())
        problem.spend(ASK_PLUGINS, problem.hosts)
    if kind.closed is not None:
        bias = np.where(kind.closed, BLOCKED, bias)
        problem.spend(NUMPY_PASS, problem.hosts)
    # A member may pass the fences around its own exclusive domains.
    if kind.excludes and any(traits(key).excludes and has_placed_members(problem, key) for key in kind.rules):
        bias = np.where(rules.shut_out(problem.pool, task), BLOCKED, bias)
        fences &= ~ANY_EXCLUSIVE
        problem.spend(NUMPY_PASS, problem.hosts)
    return bias, fences


# Room


def may_have_room(problem: Problem, kind: Kind) -> bool:
    """Whether the pool might hold all of a kind."""
    return domains_with_room(problem, kind, None, BLOCKED, None) is not None


def domains_with_room(
    problem: Problem, kind: Kind, key: RuleKey | None, bias_limit: int, region: Ints | None
) -> Mask | None:
    """The domains of one of its rules that might hold a kind, on hosts with a bias below the limit; else None.

    With no `key`, the pool is the one domain. It is one quick pass, which knows a rule's cap on each host but not on
    several together.
    """
    bias, fences = _bias_and_fences(problem, kind, ask_plugins=False)
    table = rule_table(problem, kind, kind.rules)
    row = list(kind.rules).index(key) if key else WHOLE_POOL
    wanted = np.empty(table.terms[row, DOMAINS] if key else 1, np.int64)
    wanted.fill(len(kind.tasks))
    hosts = np.arange(len(bias)) if region is None else region
    problem.spend(SKIM, problem.hosts)
    tables = tables_for(problem, kind, USUAL)
    is_enough = bound(count_down, tables, kind.ask, hosts, bias, bias_limit, fences, table, row, wanted)()
    return wanted == 0 if is_enough else None


def room_for(problem: Problem, ask: Ints, hosts: Ints, counts: Ints) -> Ints:
    """`counts`, lowered to how many of the ask each host has room for."""
    room = problem.pool.room
    how_many(room.rows, room.devices, room.cells, ask, hosts, counts)
    problem.spend(KERNEL_PASS, len(hosts))
    return counts


# Rules


def rule_table(problem: Problem, kind: Kind, some: Mapping[RuleKey, Rule], miss_cost: int = MISS) -> RuleTable:
    """Some of a kind's rules with their members, as kernels read them. It is good until the next is asked for."""
    if not some:
        return NO_RULES
    spend_on_rules(problem, some)
    return problem.finder.rule_tables.loaded(some, problem.finder.filter(kind.sample), miss_cost)


def spend_on_rules(problem: Problem, some: Mapping[RuleKey, Rule], *, times: int = 1) -> None:
    members = problem.pool.rules.members
    for key in some:
        problem.spend(LOAD_RULE, len(members[key].placed), times=times)


def has_placed_members(problem: Problem, key: RuleKey) -> bool:
    return bool(problem.pool.rules.members[key].placed)


def codes_of(problem: Problem, level: str, hosts: Ints) -> Ints:
    """The domain of each of these hosts."""
    return problem.pool.hosts.label(level).codes.take(hosts).astype(np.int64)


def members_by_domain(problem: Problem, key: RuleKey) -> Ints:
    members = problem.pool.rules.members[key]
    problem.spend(LOOK, len(members.placed))
    return members.by_domain(len(problem.pool.hosts.label(key.level).values))


def usable_domains(problem: Problem, kind: Kind, key: RuleKey) -> Ints:
    """The codes among which a rule that balances looks for the emptiest."""
    problem.spend(SKIM, problem.hosts)
    return np.flatnonzero(rule_table(problem, kind, {key: kind.rules[key]}).counts[0, IS_OPEN])


def with_soft_rules(problem: Problem, kind: Kind, offer: Offer) -> Ints:
    """The offer's bias, with what the members that are placed by now add to it."""
    if not any(is_preference(rule) and not traits(rule).excludes for rule in kind.rules.values()):
        return offer.bias
    problem.spend(SEVERAL_PASSES, problem.hosts, times=len(kind.rules))
    return problem.finder.bias(kind.sample, EXCLUSIVE).take(offer.hosts).clip(max=BLOCKED // 2)


# The order of hosts


def tables_for(problem: Problem, kind: Kind, ordering: HostOrder) -> Tables:
    """What kernels need to score hosts for a kind."""
    return problem.finder.scorer(kind.sample, "pack" if ordering.tight else None).tables


def keys_of(problem: Problem, kind: Kind, ordering: HostOrder, hosts: Ints, bias: Ints) -> Ints:
    """The key of each of these hosts, which have room."""
    keys = bias.copy()
    bound(add_scores, tables_for(problem, kind, ordering), kind.ask, hosts, keys)()
    problem.spend(KERNEL_PASS, len(hosts))
    return keys


def best_first(problem: Problem, hosts: Ints, keys: Ints) -> Ints:
    """These hosts by their keys, and then by rank."""
    return hosts[np.lexsort((problem.pool.room.rows[hosts, RANK], keys))]


def tiers_of(bias: Ints) -> Ints:
    """Each bias to the nearest multiple of SHARED, since the costs in its low bits may be below zero."""
    return (bias + SHARED // 2) // SHARED


def next_tier_after(bias: int) -> int:
    """The least bias that is in a worse tier than this one."""
    tier = (bias + SHARED // 2) // SHARED
    return min(tier * SHARED + SHARED // 2, BLOCKED)


def prices_to_open(problem: Problem, hosts: Ints | list[int]) -> Ints:
    """What it would cost to use each host. One that runs something is paid for already."""
    is_idle = problem.pool.room.rows[hosts, TASKS] == 0
    prices: Ints = problem.pool.hosts.price[hosts] * is_idle
    return prices


def prices_per_task(problem: Problem, hosts: Ints, counts: Ints) -> Ints:
    """What each task would cost on each host, if the host took so many. Rounded up."""
    return -(-prices_to_open(problem, hosts) // np.maximum(counts, 1))


def priced_bias(problem: Problem, offer: Offer, counts: Ints) -> Ints:
    """A bias that puts the lowest price for a task first, then the usual tiers, then the hosts that take the most."""
    columns = np.array([-counts, tiers_of(offer.bias), prices_per_task(problem, offer.hosts, counts)])
    order = np.lexsort(columns)
    differs_from_last = np.diff(columns[:, order]).any(axis=0)
    tiers = np.zeros(len(order), np.int64)
    tiers[order[1:]] = np.cumsum(differs_from_last)
    problem.spend(SORT_HOSTS, len(order))
    return np.minimum(tiers, _MOST_TIERS) * SHARED
