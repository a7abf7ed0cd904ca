"""Orders the domains that an affinity rule's tasks might share."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import structs

from allotd.engine.fit.bias import MISS, SHARED
from allotd.engine.search import offers
from allotd.engine.search.counting import caps_of, counts_in_domains, counts_on_hosts, domains_of
from allotd.engine.search.offers import HostOrder, Offer
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.search.survey import FEW_KINDS, Regions, Survey
from allotd.kernels.fit.rules import rules_cost
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import RANK, Ints
from allotd.state.labels import ABSENT, Mask
from allotd.state.rules import RuleKey, is_preference, traits

# Sums of tiers are compared, so one miss must outweigh every lesser tier of a whole job.
_TIERS_PER_MISS, _MISS_PENALTY = MISS // SHARED, 1 << 20


def best_domains(
    problem: Problem,
    kinds: Sequence[Kind],
    key: RuleKey,
    regions: Regions,
    ordering: HostOrder,
    homes: Mapping[int, int],
) -> Iterator[int]:
    """The codes of the domains that might hold them all: the one with most of their homes, then the one that misses
    the fewest preferences, then the one with the best host for the first of them.

    A soft rule is not worth missing other preferences for.
    """
    first = None if regions or homes or ordering.tight else _without_a_miss(problem, kinds, key)
    if first:
        yield first
    level, soft = key.level, kinds[0].rules[key].soft
    survey = Survey(problem, kinds, level, regions)
    left = survey.enough
    left[[ABSENT, first or ABSENT]] = False
    if not left.any():
        return
    penalties, least_penalty = np.zeros(survey.domains, np.int64), 0
    for kind, offer, counts in survey.counted:
        codes, need = survey.codes(offer.hosts), len(kind.tasks)
        each = _penalties_on_hosts(problem, kind, ordering, offer, counts)
        penalties += _cheapest_seats(problem, codes, each, counts, need, survey.domains)
        if soft:
            least_penalty += int(_cheapest_seats(problem, np.zeros_like(codes), each, counts, need, 1)[0])
        if not ordering.tight and any(rule.soft and not traits(rule).gathers for rule in kind.rules.values()):
            obeying = counts_in_domains(problem, level, offer.hosts, counts, caps_of(problem, kind, need, soft=True))
            penalties += np.maximum(need - obeying, 0) * _MISS_PENALTY
    if soft:
        left &= penalties // _MISS_PENALTY <= least_penalty // _MISS_PENALTY
    at_home = [homes[index] for kind in kinds for index in kind.tasks if index in homes] if homes else []
    away = -np.bincount(survey.codes(np.array(at_home, np.int64)), minlength=survey.domains)
    kind, offer, _ = survey.counted[0]
    order = away, penalties, *_best_hosts(problem, kind, offer, survey.codes(offer.hosts), survey.domains, ordering)
    while len(best := np.flatnonzero(left)):
        problem.spend(2, len(best))
        for column in order:
            values = column[best]
            best = best[values == values.min()]
        left[best[0]] = False
        yield int(best[0])


def _without_a_miss(problem: Problem, kinds: Sequence[Kind], key: RuleKey) -> int | None:
    """The usual case needs no survey: some domain has room on hosts that miss nothing that others have."""
    if len(kinds) > FEW_KINDS:
        return None
    for kind in kinds:
        for other, rule in kind.rules.items():
            if other != key and (is_preference(rule) or traits(rule).excludes):
                return None
    codes, looks = problem.pool.hosts.label(key.level).codes, problem.looks
    scan = problem.finder.scan(kinds[0].sample, kinds[0].fences)
    # Most often the best host of all is in such a domain, and then no other domain need be counted.
    slot = scan.best_among(scan.filter.bias)
    code = codes.item(slot) if slot >= 0 else ABSENT
    if code == ABSENT or _roomy(problem, kinds, key, problem.slots_in(key.level, code)) is None:
        problem.looks = looks
        if (roomy := _roomy(problem, kinds, key, None)) is None:
            return None
        roomy[ABSENT] = False
        slot = scan.best_among(np.where(roomy.take(codes), scan.filter.bias, BLOCKED))
    problem.spend(1, problem.hosts // 8)
    if slot < 0:
        return None
    others = {other: rule for other, rule in kinds[0].rules.items() if other != key and _may_bar_a_host(problem, other)}
    is_barred = others and rules_cost(*offers.rule_table(problem, kinds[0], others), 0, len(others), slot) >= BLOCKED
    return None if is_barred else codes.item(slot)


def _may_bar_a_host(problem: Problem, key: RuleKey) -> bool:
    """Before the search has placed anything."""
    return key.level != "host" or bool(problem.pool.rules.members[key].placed)


def _roomy(problem: Problem, kinds: Sequence[Kind], key: RuleKey, region: Ints | None) -> Mask | None:
    """The domains with room for each kind on hosts of its best tier; None if some kind has none."""
    roomy = None
    for kind in kinds:
        bar = (problem.finder.filter(kind.sample).floor + SHARED // 2) // SHARED * SHARED + SHARED // 2  # the next tier
        if kind.reads_load or (enough := offers.has_room(problem, kind, key, min(bar, BLOCKED), region)) is None:
            return None
        roomy = enough if roomy is None else enough & roomy
    return roomy


def fewest_domains(problem: Problem, kind: Kind, key: RuleKey, need: int, region: Ints | None) -> Ints | None:
    """The hosts in as few domains as hold so many of a kind: those that have members, and then the roomiest.

    The last is the one with the best host, of those that would hold all the members who still wait.
    """
    members, others = problem.pool.rules.members[key], {k: rule for k, rule in kind.rules.items() if k != key}
    kind, waiting = structs.replace(kind, rules=others), max(members.live - sum(members.placed.values()), need)
    hosts, bias = offer = offers.offer_for(problem, kind, region)
    codes, domains = domains_of(problem, key.level, hosts)
    if not len(hosts) or codes.min() == codes.max():
        return region
    # The hosts that miss the fewest other preferences, and the other soft rules, come first if they leave room.
    misses = offers.tiers_of(bias) // _TIERS_PER_MISS
    for soft, most in [(True, misses.min()), (False, misses.min()), (False, misses.max())]:
        caps = caps_of(problem, kind, waiting, soft=soft)
        counts = counts_on_hosts(problem, kind, hosts, waiting, caps) * (misses <= most) * (codes != ABSENT)
        if (room := counts_in_domains(problem, key.level, hosts, counts, caps)).sum() >= need:
            break
    taken = offers.members_by_domain(problem, key) > 0
    taken[codes[misses < most]] = True
    keys, ranks = _best_hosts(problem, kind, offer, codes, domains, HostOrder())
    if (held := int(room[taken].sum())) < need:
        order = np.lexsort((ranks, keys, -room, taken))
        before = held + np.cumsum(room[order]) - room[order]
        whole = order[: int(np.searchsorted(before, need)) - 1]
        taken[whole] = True
        taken[np.lexsort((ranks, keys, -room.clip(0, waiting - before[len(whole)]), taken))[0]] = True
        problem.spend(3, 15 * len(hosts))
    return hosts[taken[codes]]


def _penalties_on_hosts(problem: Problem, kind: Kind, ordering: HostOrder, offer: Offer, counts: Ints) -> Ints:
    if ordering.tight:
        return offers.prices_of(problem, ordering, offer.hosts, counts)
    misses, rest = np.divmod(offers.tiers_of(offers.with_soft_rules(problem, kind, offer)), _TIERS_PER_MISS)
    penalties: Ints = misses * _MISS_PENALTY + rest
    return penalties


def _cheapest_seats(problem: Problem, codes: Ints, penalties: Ints, counts: Ints, need: int, domains: int) -> Ints:
    """For each domain that has room for so many tasks, the least that their penalties add up to."""
    if penalties.min() == penalties.max():
        return np.full(domains, penalties[0] * need, np.int64)
    problem.spend(3, 15 * len(codes))
    order = np.lexsort((penalties, codes))
    codes, penalties, counts = codes[order], penalties[order], counts[order]
    before = np.cumsum(counts) - counts
    before -= before[np.searchsorted(codes, codes)]
    sums = np.zeros(domains, np.int64)
    np.add.at(sums, codes, (need - before).clip(0, counts) * penalties)
    return sums


def _best_hosts(
    problem: Problem, kind: Kind, offer: Offer, codes: Ints, domains: int, ordering: HostOrder
) -> tuple[Ints, Ints]:
    """The key and rank of each domain's best host."""
    hosts, keys = offer.hosts, offers.keys_of(problem, kind, ordering, offer.hosts, offer.bias * (not ordering.tight))
    best_keys, best_ranks = np.full((2, domains), BLOCKED, np.int64)
    np.minimum.at(best_keys, codes, keys)
    is_best = keys == best_keys[codes]
    np.minimum.at(best_ranks, codes[is_best], problem.pool.room.rows[hosts[is_best], RANK])
    problem.spend(3, 3 * len(hosts))
    return best_keys, best_ranks
