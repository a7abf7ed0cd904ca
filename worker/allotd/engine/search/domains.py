"""Chooses the domains for an affinity rule's tasks: one for them all or, for a soft rule, as few as will do."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import structs

from allotd.engine.fit.bias import MISS, SHARED
from allotd.engine.search import offers
from allotd.engine.search.counting import caps_of, counts_in_domains, counts_on_hosts, domains_of
from allotd.engine.search.offers import USUAL, HostOrder, Offer
from allotd.engine.search.problem import Kind, Problem, Rules
from allotd.engine.search.survey import FEW_KINDS, Regions, Survey
from allotd.engine.steps import FIND_DOMAIN, NUMPY_PASS, SEVERAL_PASSES, SORT_HOSTS
from allotd.kernels.fit.rules import rules_cost
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import RANK, Ints
from allotd.kernels.search.room import keep_to_domains
from allotd.state.labels import ABSENT, Mask
from allotd.state.rules import RuleKey, is_preference, traits

_TIERS_PER_MISS = MISS // SHARED
_MISS_PENALTY = 1 << 20  # sums of tiers are compared, so one miss must outweigh every lesser tier of a whole job


def best_domains(
    problem: Problem,
    kinds: Sequence[Kind],
    key: RuleKey,
    regions: Regions,
    ordering: HostOrder,
    homes: Mapping[int, int],
) -> Iterator[int]:
    """The codes of the domains that might hold all these kinds, best first.

    The best has most of their homes, then misses the fewest preferences, then has the best host for the first kind.
    """
    quick_choice = None
    if not (regions or homes or ordering.tight):
        quick_choice = _best_without_a_miss(problem, kinds, key)
    if quick_choice is not None:
        yield quick_choice

    survey = Survey(problem, kinds, key.level, regions)
    is_untried = survey.might_hold
    is_untried[ABSENT] = False
    if quick_choice is not None:
        is_untried[quick_choice] = False
    if not is_untried.any():
        return
    is_soft = kinds[0].rules[key].soft
    penalties, penalty_without_rule = _penalties(problem, survey, key, is_soft, ordering)
    if is_soft:  # a soft rule is not worth missing other preferences for
        is_untried &= penalties // _MISS_PENALTY <= penalty_without_rule // _MISS_PENALTY
    own_homes = np.array([homes[index] for kind in kinds for index in kind.tasks if index in homes], np.int64)
    homes_inside = np.bincount(offers.codes_of(problem, key.level, own_homes), minlength=survey.domains)
    first_kind, offer, _ = survey.counted[0]
    best_keys, best_ranks = _best_hosts(problem, first_kind, offer, key.level, ordering)

    # The first usually does, so they are picked one by one and not sorted. No two domains have the same best rank.
    while is_untried.any():
        tied = np.flatnonzero(is_untried)
        problem.spend(NUMPY_PASS, len(tied))
        for criterion in (-homes_inside, penalties, best_keys, best_ranks):
            values = criterion[tied]
            tied = tied[values == values.min()]
        is_untried[tied[0]] = False
        yield int(tied[0])


def _best_without_a_miss(problem: Problem, kinds: Sequence[Kind], key: RuleKey) -> int | None:
    """The best domain, in the usual case that one has room on hosts of the best tier. That needs no survey."""
    if problem.closed or len(kinds) > FEW_KINDS or any(_other_rules_change_tiers(kind, key) for kind in kinds):
        return None
    codes = problem.pool.hosts.label(key.level).codes
    scan = problem.finder.scan(kinds[0].sample, kinds[0].fences)
    # Most often the best host of all is in such a domain, and then no other domain need be counted.
    slot = -1 if problem.has_tried_best_host else scan.best_among(scan.filter.bias)
    code = codes.item(slot) if slot >= 0 else ABSENT
    looks_before = problem.looks
    is_roomy = None if code == ABSENT else _roomy_domains(problem, kinds, key, problem.slots_in(key.level, code))

    if is_roomy is None:  # so count them all, and take the best host of those that have room
        problem.looks = looks_before  # the price of counting is for the whole pool, so it is paid once
        is_roomy = _roomy_domains(problem, kinds, key, None)
        if is_roomy is None:
            return None
        is_roomy[ABSENT] = False
        bias_in_roomy = np.empty(len(codes), np.int64)
        keep_to_domains(codes, is_roomy, scan.filter.bias, bias_in_roomy)
        slot = scan.best_among(bias_in_roomy)
    problem.spend(FIND_DOMAIN, problem.hosts)
    if slot < 0 or is_barred(problem, kinds[0], key, slot):
        return None
    return int(codes.item(slot))


def _other_rules_change_tiers(kind: Kind, key: RuleKey) -> bool:
    """Whether, besides this one, the kind has a rule that is a preference or one of exclusivity."""
    return any(other != key and (is_preference(rule) or traits(rule).excludes) for other, rule in kind.rules.items())


def is_barred(problem: Problem, kind: Kind, key: RuleKey, slot: int) -> bool:
    """Whether the kind's rules besides this one keep its first task off a host."""
    others: Rules = {}
    for other, rule in kind.rules.items():
        # Every host has the label "host", so a rule on that level bars none until it has members.
        if other != key and (other.level != "host" or offers.has_placed_members(problem, other)):
            others[other] = rule
    if not others:
        return False
    table = offers.rule_table(problem, kind, others)
    return rules_cost(table.terms, table.domains, table.counts, 0, len(others), slot) >= BLOCKED


def _roomy_domains(problem: Problem, kinds: Sequence[Kind], key: RuleKey, region: Ints | None) -> Mask | None:
    """The domains with room for each kind on hosts of its best tier; None if some kind has none."""
    is_roomy = None
    for kind in kinds:
        if kind.reads_load:
            return None
        bias_limit = offers.next_tier_after(problem.finder.filter(kind.sample).floor)
        has_room = offers.domains_with_room(problem, kind, key, bias_limit, region)
        if has_room is None:
            return None
        is_roomy = has_room if is_roomy is None else has_room & is_roomy
    return is_roomy


def fewest_domains(problem: Problem, kind: Kind, key: RuleKey, need: int, region: Ints | None) -> Ints | None:
    """The hosts in as few domains as hold `need` of a kind; or `region` itself, if there is no choice of domain.

    Domains that have members come first, and then the roomiest. Say that 10 tasks wait, and racks have room for 8, 6
    and 3. The first is filled. Either of the others would hold the last 2, so the one with the better host gets them.
    """
    members = problem.pool.rules.members[key]
    waiting = max(members.live - sum(members.placed.values()), need)  # some may be outside this search
    kind = structs.replace(kind, rules={other: rule for other, rule in kind.rules.items() if other != key})
    offer = offers.offer_for(problem, kind, region)
    hosts = offer.hosts
    codes = offers.codes_of(problem, key.level, hosts)
    if not len(hosts) or codes.min() == codes.max():
        return region

    # While there is too little room, it gives up first its other soft rules, and then its preferences.
    misses = offers.tiers_of(offer.bias) // _TIERS_PER_MISS
    for obeys_soft_rules, most_misses in [(True, misses.min()), (False, misses.min()), (False, misses.max())]:
        caps = caps_of(problem, kind, waiting, soft=obeys_soft_rules)
        is_acceptable = (misses <= most_misses) & (codes != ABSENT)
        counts = counts_on_hosts(problem, kind, hosts, waiting, caps) * is_acceptable
        room = counts_in_domains(problem, key.level, hosts, counts, caps)
        if room.sum() >= need:
            break

    is_chosen = offers.members_by_domain(problem, key) > 0
    is_chosen[codes[misses < most_misses]] = True  # if preferences were given up, the preferred hosts are still used
    best_keys, best_ranks = _best_hosts(problem, kind, offer, key.level, USUAL)

    def others_by_room(room: Ints) -> Ints:
        """The domains that are not chosen yet, the roomiest first and then by their best hosts. The rest follow."""
        return np.lexsort((best_ranks, best_keys, -room, is_chosen))

    lacking = need - room[is_chosen].sum()
    if lacking > 0:
        roomiest_first = others_by_room(room)
        filled = roomiest_first[np.cumsum(room[roomiest_first]) < lacking]
        is_chosen[filled] = True
        still_waiting = waiting - room[is_chosen].sum()
        last = others_by_room(np.minimum(room, still_waiting))[0]
        is_chosen[last] = True
        problem.spend(SORT_HOSTS, len(hosts))
    return hosts[is_chosen[codes]]


def _penalties(problem: Problem, survey: Survey, key: RuleKey, is_soft: bool, ordering: HostOrder) -> tuple[Ints, int]:
    """The least that the tasks' penalties add up to in each domain and, if the rule is soft, in the whole pool."""
    in_domains = np.zeros(survey.domains, np.int64)
    anywhere = 0
    for kind, offer, counts in survey.counted:
        codes = offers.codes_of(problem, key.level, offer.hosts)
        need = len(kind.tasks)
        on_hosts = _penalties_on_hosts(problem, kind, ordering, offer, counts)
        in_domains += _least_sums(problem, codes, on_hosts, counts, need, survey.domains)
        if is_soft:
            anywhere += int(_least_sums(problem, np.zeros_like(codes), on_hosts, counts, need, 1)[0])
        has_other_soft_rules = any(rule.soft and not traits(rule).gathers for rule in kind.rules.values())
        if has_other_soft_rules and not ordering.tight:
            soft_caps = caps_of(problem, kind, need, soft=True)
            could_obey = counts_in_domains(problem, key.level, offer.hosts, counts, soft_caps)
            in_domains += np.maximum(need - could_obey, 0) * _MISS_PENALTY  # each of the rest misses a soft rule
    return in_domains, anywhere


def _penalties_on_hosts(problem: Problem, kind: Kind, ordering: HostOrder, offer: Offer, counts: Ints) -> Ints:
    """What counts against one task on each host, besides the score."""
    if ordering.cheapest:
        return offers.prices_per_task(problem, offer.hosts, counts)
    if ordering.tight:
        return np.zeros_like(counts)
    tiers = offers.tiers_of(offers.with_soft_rules(problem, kind, offer))
    misses, lesser_tiers = np.divmod(tiers, _TIERS_PER_MISS)
    penalties: Ints = misses * _MISS_PENALTY + lesser_tiers
    return penalties


def _least_sums(problem: Problem, codes: Ints, penalties: Ints, counts: Ints, need: int, domains: int) -> Ints:
    """For each domain that has room for so many tasks, the least that their penalties add up to.

    If its hosts take 3 tasks at a penalty of 0 and 4 at a penalty of 5, then 5 tasks come to 2 * 5.
    """
    if penalties.min() == penalties.max():
        return np.full(domains, penalties[0] * need, np.int64)
    problem.spend(SORT_HOSTS, len(codes))
    order = np.lexsort((penalties, codes))  # by domain, and in each the best host first
    codes = codes[order]
    counts = counts[order]
    room_before = np.cumsum(counts) - counts
    first_in_domain = np.searchsorted(codes, codes)
    room_on_better_hosts = room_before - room_before[first_in_domain]
    tasks_on_host = (need - room_on_better_hosts).clip(0, counts)
    totals = np.zeros(domains, np.int64)
    np.add.at(totals, codes, tasks_on_host * penalties[order])
    return totals


def _best_hosts(problem: Problem, kind: Kind, offer: Offer, level: str, ordering: HostOrder) -> tuple[Ints, Ints]:
    """The key and rank of each domain's best host."""
    codes, domains = domains_of(problem, level, offer.hosts)
    bias = np.zeros_like(offer.bias) if ordering.tight else offer.bias
    keys = offers.keys_of(problem, kind, ordering, offer.hosts, bias)
    best_keys = np.full(domains, BLOCKED, np.int64)
    np.minimum.at(best_keys, codes, keys)
    is_best = keys == best_keys[codes]
    best_ranks = np.full(domains, BLOCKED, np.int64)
    np.minimum.at(best_ranks, codes[is_best], problem.pool.room.rows[offer.hosts[is_best], RANK])
    problem.spend(SEVERAL_PASSES, len(offer.hosts))
    return best_keys, best_ranks
