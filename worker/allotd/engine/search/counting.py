"""How many tasks hosts and domains could hold at the very most, given their room and the rules that cap them."""

import numpy as np

from allotd.engine.fit.rules import by_domain
from allotd.engine.search import offers
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.steps import NUMPY_PASS, SORT_HOSTS
from allotd.kernels.rows import Ints
from allotd.state.rules import traits

Caps = dict[str, Ints]  # by level, and then by code: how many more a domain may take


def domains_of(problem: Problem, level: str | None, hosts: Ints) -> tuple[Ints, int]:
    """Each host's code, and how many codes there are. With no level, the pool is the one domain."""
    if level is None:
        return np.zeros(len(hosts), np.int64), 1
    return offers.codes_of(problem, level, hosts), len(problem.pool.hosts.label(level).values)


def split_by_label(problem: Problem, groups: Ints | None, codes: Ints) -> tuple[Ints, int]:
    """Splits groups of hosts, so that the hosts of each new group have the same code. None is one group of them all.

    Returns each host's new group, numbered from 0, and how many there are.
    """
    if groups is None:
        problem.spend(NUMPY_PASS, len(codes))
        numbers = np.cumsum(np.bincount(codes) > 0)
        return numbers.take(codes) - 1, int(numbers[-1])
    problem.spend(SORT_HOSTS, len(codes))
    pairs, group_of = np.unique(groups << 32 | codes, return_inverse=True)
    return group_of, len(pairs)


def sums(codes: Ints, amounts: Ints, length: int) -> Ints:
    """The amounts added up by code. Exact in any order, since no sum here reaches 2**53."""
    return np.bincount(codes, amounts, length).astype(np.int64)


def caps_of(problem: Problem, kind: Kind, need: int, *, soft: bool = False) -> Caps:
    """How many more members a kind's hard rules allow in each domain, up to `need`. With `soft`, all its rules."""
    caps: Caps = {}
    for key, rule in kind.rules.items():
        if rule.soft and not soft:
            continue
        # An affinity whose domain has been chosen allows none in the others.
        if traits(rule).caps or (traits(rule).gathers and offers.has_placed_members(problem, key)):
            _, headrooms = by_domain(offers.rule_table(problem, kind, {key: rule}))
            caps[rule.level] = np.minimum(headrooms.clip(0), caps.get(rule.level, need))
    return caps


def counts_on_hosts(problem: Problem, kind: Kind, hosts: Ints, need: int, caps: Caps | None = None) -> Ints:
    """How many of a kind each offered host could take, up to `need`, if no other host took any."""
    if caps is None:
        caps = caps_of(problem, kind, need)
    counts = np.full(len(hosts), need, np.int64)
    for level, cap in caps.items():
        np.minimum(counts, cap.take(offers.codes_of(problem, level, hosts)), out=counts)
    return offers.room_for(problem, kind.ask, hosts, counts) if need > 1 else counts


def counts_in_domains(problem: Problem, level: str | None, hosts: Ints, counts: Ints, caps: Caps) -> Ints:
    """The most that each domain could hold, given what each host could. Exact for like tasks and levels that nest."""
    problem.spend(NUMPY_PASS, len(hosts))
    if "host" in caps:
        counts = np.minimum(counts, caps["host"].take(offers.codes_of(problem, "host", hosts)))
    domain_of, domains = domains_of(problem, level, hosts)
    most = sums(domain_of, counts, domains)
    capped_levels = sorted(caps.keys() - {"host"}, key=lambda name: (problem.count_domains(name), name))
    if not capped_levels or not len(hosts):
        return most
    # Where levels do not nest, a narrower one alone may give a lower bound than all of them together.
    chains = [capped_levels, *([name] for name in capped_levels[1:])]
    for chain in chains:
        chain_caps = {name: caps[name] for name in chain}
        samples, amounts = _apply_caps(problem, hosts, domain_of if level else None, counts, chain_caps)
        np.minimum(most, sums(domain_of[samples], amounts, domains), out=most)
    return most


def _apply_caps(problem: Problem, hosts: Ints, groups: Ints | None, counts: Ints, caps: Caps) -> tuple[Ints, Ints]:
    """Each level of `caps` splits the groups that the wider ones left; then sums are capped on the way back up.

    Returns the index of one host in each of the widest groups, and what that group could hold.
    """
    splits = []
    for level, cap in caps.items():
        codes = offers.codes_of(problem, level, hosts)
        groups, group_count = split_by_label(problem, groups, codes)
        splits.append((groups, group_count, cap.take(codes)))
    samples = np.arange(len(hosts))
    for groups, group_count, cap_at_host in reversed(splits):
        totals = sums(groups[samples], counts, group_count)
        samples = np.empty(group_count, np.int64)
        samples[groups] = np.arange(len(hosts))
        counts = np.minimum(totals, cap_at_host[samples])
    return samples, counts
