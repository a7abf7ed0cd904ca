"""The first try for a small gang of like tasks that must share a domain, such as a rack: that of the best host of all.

If the gang fits there on hosts of the best tier, a descent would choose the same domain and the same hosts, with the
same kernels. This only spares the Python between them, and a test holds both ways to the same places and steps.
"""

import numpy as np

from allotd.engine.search import offers
from allotd.engine.search.domains import is_barred
from allotd.engine.search.like import read_places, spend_on_fill
from allotd.engine.search.offers import USUAL
from allotd.engine.search.problem import FEW_PAIRS, Kind, Problem
from allotd.engine.steps import FIND_DOMAIN, KERNEL_PASS, NUMPY_PASS, SKIM
from allotd.kernels.compiler import bound
from allotd.kernels.search.fill import HOST, NOWHERE, PLACE
from allotd.kernels.search.gang import fill_domain
from allotd.state.labels import ABSENT
from allotd.state.rules import RuleKey, is_preference
from allotd.state.work import Place


def place_near_best_host(problem: Problem) -> list[Place] | None:
    """The places that a descent in the usual order would find, or None. It pays as a descent would, if it succeeds."""
    tasks = len(problem.tasks)
    if problem.homes or problem.closed or len(problem.kinds) > 1 or tasks == 1:
        return None
    kind = problem.kinds[0]
    key = _sole_affinity(kind)
    if key is None or offers.has_placed_members(problem, key):
        return None
    if tasks * problem.hosts > FEW_PAIRS * problem.count_domains(key.level):  # too many for a domain of the mean size
        return None

    problem.has_tried_best_host = True
    scan = problem.finder.scan(kind.sample, kind.fences)
    filter = scan.filter
    slot = scan.best_among(filter.bias)
    code = problem.pool.hosts.label(key.level).codes.item(slot) if slot >= 0 else ABSENT
    if code == ABSENT:
        return None
    region = problem.slots_in(key.level, code)
    if tasks * len(region) > FEW_PAIRS:
        return None

    tables = offers.tables_for(problem, kind, USUAL)
    bias_limit = offers.next_tier_after(filter.floor)
    table = problem.finder.rule_tables.loaded(kind.rules, filter)
    chosen = np.empty((tasks, PLACE), np.int64)
    offered, looks = bound(fill_domain, tables, kind.ask, region, filter.bias, bias_limit, kind.fences, table, chosen)()
    slots = chosen[:, HOST].tolist()
    if NOWHERE in slots:
        return None
    looks_before = problem.looks
    if is_barred(problem, kind, key, slot):
        problem.looks = looks_before
        return None

    problem.spend(FIND_DOMAIN, problem.hosts, times=2)
    problem.spend(SKIM, problem.hosts)
    problem.spend(NUMPY_PASS, len(region))
    problem.spend(KERNEL_PASS, offered)
    offers.spend_on_rules(problem, kind.rules, times=2)
    spend_on_fill(problem, tasks, len(kind.rules), looks)
    return read_places(problem, kind, kind.tasks, slots, chosen)


def _sole_affinity(kind: Kind) -> RuleKey | None:
    """The kind's affinity rule, if it has just one, and all its rules do no more than allow or forbid a host."""
    if kind.reads_load or kind.excludes or any(map(is_preference, kind.rules.values())):
        return None
    affinities = kind.affinities(soft=False)
    return affinities[0] if len(affinities) == 1 else None
