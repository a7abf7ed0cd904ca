"""How many tasks hosts and domains could hold at the very most, given their room and the rules that cap them."""

import numpy as np

from allotd.engine.fit.rules import by_domain
from allotd.engine.search import offers
from allotd.engine.search.problem import Kind, Problem
from allotd.kernels.rows import Ints
from allotd.state.rules import traits

Caps = dict[str, Ints]  # by level, and then by code: how many more a domain may take


def domains_of(problem: Problem, level: str | None, hosts: Ints) -> tuple[Ints, int]:
    """Each host's code, and how many codes there are. With no level, the pool is the one domain."""
    if level is None:
        return np.zeros(len(hosts), np.int64), 1
    return offers.codes_of(problem, level, hosts), len(problem.pool.hosts.label(level).values)


def parts_of(problem: Problem, parts: Ints | None, codes: Ints) -> tuple[Ints, int]:
    """Splits parts of some hosts by a label. Returns each host's part, numbered from 0, and how many there are."""
    problem.spend(2, len(codes) * (1 if parts is None else 5))
    if parts is None:
        numbers = np.cumsum(np.bincount(codes) > 0)
        return numbers.take(codes) - 1, int(numbers[-1])
    values, inverse = np.unique(parts << 32 | codes, return_inverse=True)
    return inverse, len(values)


def sums(codes: Ints, amounts: Ints, length: int) -> Ints:
    """Exact in any order, since no sum here reaches 2**53."""
    return np.bincount(codes, amounts, length).astype(np.int64)


def caps_of(problem: Problem, kind: Kind, need: int, *, soft: bool = False) -> Caps:
    caps: Caps = {}
    for key, rule in kind.rules.items():
        counted = traits(rule).caps or (traits(rule).gathers and problem.pool.rules.members[key].placed)
        if counted and (soft or not rule.soft):
            _, headrooms = by_domain(offers.rule_table(problem, kind, {key: rule}))
            caps[rule.level] = np.minimum(headrooms.clip(0), caps.get(rule.level, need))
    return caps


def counts_on_hosts(problem: Problem, kind: Kind, hosts: Ints, need: int, caps: Caps | None = None) -> Ints:
    """How many of a kind each host could take, if no other host took any."""
    counts = np.full(len(hosts), need, np.int64)
    for level, cap in (caps_of(problem, kind, need) if caps is None else caps).items():
        np.minimum(counts, cap.take(offers.codes_of(problem, level, hosts)), out=counts)
    return offers.room_for(problem, kind.ask, hosts, counts) if need > 1 else counts


def counts_in_domains(problem: Problem, level: str | None, hosts: Ints, counts: Ints, caps: Caps) -> Ints:
    """The most that each domain could hold. It is exact for like tasks and levels that nest."""
    labels = problem.pool.hosts
    problem.spend(2, len(hosts))
    if "host" in caps:
        counts = np.minimum(counts, caps["host"].take(offers.codes_of(problem, "host", hosts)))
    top, domains = domains_of(problem, level, hosts)
    most = sums(top, counts, domains)
    capped = sorted(caps.keys() - {"host"}, key=lambda name: (len(labels.label(name).code_of), name))
    for chain in [capped, *([name] for name in capped[1:])] if capped and len(hosts) else ():
        units, amounts = _capped(problem, hosts, top if level else None, counts, {name: caps[name] for name in chain})
        np.minimum(most, sums(top[units], amounts, domains), out=most)
    return most


def _capped(problem: Problem, hosts: Ints, parts: Ints | None, counts: Ints, caps: Caps) -> tuple[Ints, Ints]:
    """Each level splits the parts that the wider ones left; then sums are capped on the way back up.

    Returns one host of each of the widest parts, and what that part could hold.
    """
    splits = []
    for level, cap in caps.items():
        codes = offers.codes_of(problem, level, hosts)
        parts, count = parts_of(problem, parts, codes)
        splits.append((parts, count, cap.take(codes)))
    units = np.arange(len(hosts))
    for parts, count, cap in reversed(splits):
        totals, units = sums(parts[units], counts, count), np.empty(count, np.int64)
        units[parts] = np.arange(len(hosts))
        counts = np.minimum(totals, cap[units])
    return units, counts
