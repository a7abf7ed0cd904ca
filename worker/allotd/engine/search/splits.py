"""Keeps a search under the ceilings that turn on the choice of hosts. The search itself knows nothing of them.

If its answer is over a ceiling on a label, what is left there is split among the tasks: so many of each kind may use
hosts with that label, and those hosts are closed to the rest. If the answer is over a ceiling through the domains that
it shuts others out of, some domains are chosen that are within it, and all others are closed. The search then runs
again. Only the fullest splits are tried, since any placement within the ceiling obeys one of those.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from allotd.engine.reserve.enforce.ceilings import Headroom, widest_first
from allotd.engine.reserve.enforce.kept import fill_in_turn
from allotd.engine.search import offers
from allotd.engine.search.counting import caps_of, counts_in_domains, counts_on_hosts
from allotd.engine.search.exhaustive import Solution
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.steps import CALL, COMPARE_KINDS, LOOKS_PER_STEP, MODEL, NUMPY_PASS, SEVERAL_PASSES
from allotd.kernels.rows import PLENTY, RANK, Ints
from allotd.messages.quantities import resource_of
from allotd.state.labels import Mask
from allotd.state.work import Task

Closed = Mapping[Task, Mask]  # the hosts that each task must keep off
Attempt = Callable[[Closed], tuple[Problem, Solution]]


class _Domain(NamedTuple):
    """They sort in the order in which they are chosen."""

    cost_per_task: float
    is_unused: bool  # by the answer that was over the ceiling
    rank: int  # of its first host
    level: str
    code: int
    costs: tuple[int, ...]  # under each ceiling
    room: tuple[int, ...]  # for each kind


class SplitSearch:
    def __init__(self, attempt: Attempt, headrooms: Sequence[Headroom]) -> None:
        self._attempt = attempt
        self._headrooms = headrooms
        self._problems: list[Problem] = []
        self._is_exact = True  # no split has been left out, or left undecided

    @property
    def steps(self) -> int:
        return sum([problem.steps for problem in self._problems])

    def run(self, closed: Closed) -> Solution:
        """Goes depth first. It gets one search's allowance for them all, or else one split for each ceiling."""
        untried = [iter([closed])]  # at each depth
        while untried:
            split = next(untried[-1], None)
            if split is None:
                untried.pop()
                continue
            if self._is_out_of_steps():
                return Solution(None, final=False)
            problem, solution = self._attempt(split)
            self._problems.append(problem)
            if not solution.places:
                self._is_exact &= solution.final
                continue
            slots = np.array([slot for slot, _ in solution.places])
            over = next((headroom for headroom in self._headrooms if _is_over(problem, slots, headroom)), None)
            if over is None:
                return solution
            if not self._are_too_low_together(problem):
                untried.append(self._splits(problem, slots, over))
        return Solution(None, final=self._is_exact)

    def _is_out_of_steps(self) -> bool:
        has_split_for_each = len(self._problems) > len(self._headrooms)
        return has_split_for_each and self.steps * LOOKS_PER_STEP > self._problems[0].allowance

    def _splits(self, problem: Problem, slots: Ints, over: Headroom) -> Iterator[Closed]:
        """The ways to come under a ceiling that these slots are over."""
        by_domains = _charged_by_domains(problem, slots, over)
        is_labelled = over.key in problem.pool.labelled.parts
        if is_labelled and by_domains <= over.left:
            # Either the other tasks take less, or the domains do.
            yield from self._splits_of_tasks(problem, slots, over._replace(left=over.left - by_domains))
            over = over._replace(left=by_domains - 1)
        if by_domains:
            yield from self._splits_of_domains(problem, slots, over)

    def _are_too_low_together(self, problem: Problem) -> bool:
        """Whether the ceilings on one resource, added up, are less than must go to hosts with any of their labels."""
        pool = problem.pool
        groups = {kind.sample.group for kind in problem.kinds}
        by_resource: dict[str, dict[str, Headroom]] = {}
        for headroom in sorted(self._headrooms, key=lambda headroom: -headroom.left):
            if headroom.key in pool.labelled.parts and all(headroom.node in group.lineage for group in groups):
                by_resource.setdefault(resource_of(headroom.key), {})[headroom.key] = headroom  # the lowest stays
        for by_key in by_resource.values():
            headrooms = list(by_key.values())
            kinds = _charged_by_request(problem, headrooms[0])
            if len(headrooms) > 1:
                hosts = np.logical_or.reduce([headroom.hosts(pool) for headroom in headrooms])
                least = [_range_on(problem, kind, hosts)[0] * headrooms[0].asked_by(kind.sample) for kind in kinds]
                if sum(least) > sum(headroom.left for headroom in headrooms):
                    return True
        return False

    def _splits_of_tasks(self, problem: Problem, slots: Ints, over: Headroom) -> Iterator[Closed]:
        """Each kind gets what it cannot do without. Then those go first that went to the label's hosts unbidden."""
        hosts = over.hosts(problem.pool)
        went_there = hosts[slots]  # by task
        kinds = sorted(_charged_by_request(problem, over), key=lambda kind: not went_there[kind.tasks].any())
        sizes = np.array([over.asked_by(kind.sample) for kind in kinds])
        least, most = np.array([_range_on(problem, kind, hosts) for kind in kinds]).T
        left = np.array([over.left - least @ sizes])
        for more in self._fullest_choices(problem, sizes[:, None], most - least, left):
            closed = dict(problem.closed)
            for kind, count, could_go in zip(kinds, least + more, most, strict=True):
                if count < could_go:
                    in_order = sorted(kind.tasks, key=lambda index: not went_there[index])
                    _close(problem, closed, kind, in_order[count:], hosts)
            yield closed

    def _splits_of_domains(self, problem: Problem, slots: Ints, over: Headroom) -> Iterator[Closed]:
        """Domains are chosen under all the ceilings at once. Of those that are alike, only the number matters."""
        pool = problem.pool
        kinds = [kind for kind in problem.kinds if over.counts_domains_of(pool, kind.sample)]
        headrooms = [
            _beside_other_tasks(problem, headroom)
            for headroom in (over, *self._headrooms)
            if all(headroom.counts_domains_of(pool, kind.sample) for kind in kinds)
        ]
        families = _families(problem, _domains_for(problem, slots, kinds, headrooms))
        if not families:
            return
        costs = np.array([family[0].costs for family in families])
        room = np.array([family[0].room for family in families])
        wanted = np.array([len(kind.tasks) for kind in kinds])
        most = np.minimum([len(family) for family in families], (room > 0) @ wanted)
        left = np.array([headroom.left for headroom in headrooms])
        if _hold_too_few(costs, room, most, left, wanted):
            return

        for counts in self._fullest_choices(problem, costs, most, left):
            if (counts @ room < wanted).any():
                continue
            chosen = [domain for family, count in zip(families, counts, strict=True) for domain in family[:count]]
            closed = dict(problem.closed)
            closes_a_place = False
            for kind in kinds:
                level = widest_first(pool, kind.sample)[0]
                codes = [domain.code for domain in chosen if domain.level == level]
                others = ~np.isin(pool.hosts.label(level).codes, codes)
                _close(problem, closed, kind, kind.tasks, others)
                closes_a_place |= bool(others[slots[kind.tasks]].any())
            if closes_a_place:
                yield closed
            else:
                self._is_exact = False  # it is over through a narrower level that crosses the widest

    def _fullest_choices(self, problem: Problem, sizes: Ints, most: Ints, left: Ints) -> Iterator[Ints]:
        """Every choice of how many to take of each thing to which none could be added. Earlier things go first.

        `sizes` has a row for each thing, and a column for each amount that is `left`.
        """
        if (left < 0).any():
            return
        counts = np.zeros(len(sizes), np.int64)
        all_later = np.cumsum((sizes * most[:, None])[::-1], axis=0)[::-1] - sizes * most[:, None]
        first_open = 0
        while True:
            unused = left - counts @ sizes
            for index in range(first_open, len(sizes)):
                counts[index] = min(most[index], _times_within(sizes[index], unused))
                unused -= counts[index] * sizes[index]
            problem.spend(CALL, times=1 + len(sizes) - first_open)
            could_be_added = (counts < most) & (sizes <= unused).all(axis=1)
            if not could_be_added.any():
                yield counts.copy()

            # One fewer of a thing is worth a try only if the later things could take some of what that leaves.
            unused_after = left - np.cumsum(sizes * counts[:, None], axis=0)
            (worth_lowering,) = np.nonzero((counts > 0) & ((all_later > unused_after) & (sizes > 0)).any(axis=1))
            if not len(worth_lowering):
                return
            if self._is_out_of_steps() or problem.looks_to_hurry < 0:
                self._is_exact = False
                return
            first_open = worth_lowering[-1] + 1
            counts[first_open - 1] -= 1
            counts[first_open:] = 0


def _times_within(size: Ints, left: Ints) -> int:
    return int((left[size > 0] // size[size > 0]).min(initial=PLENTY))


def _close(problem: Problem, closed: dict[Task, Mask], kind: Kind, tasks: list[int], hosts: Mask) -> None:
    """Closes these hosts too, to some of a kind's tasks."""
    problem.spend(COMPARE_KINDS, 1)
    all_closed = hosts if kind.closed is None else hosts | kind.closed
    closed.update((problem.tasks[index], all_closed) for index in tasks)


# What an answer is charged


def _is_over(problem: Problem, slots: Ints, headroom: Headroom) -> bool:
    problem.spend(NUMPY_PASS, problem.hosts)
    counts_there = headroom.hosts(problem.pool)[slots]
    charged = _charged_by_domains(problem, slots, headroom)
    for kind in _charged_by_request(problem, headroom):
        charged += headroom.asked_by(kind.sample) * int(counts_there[kind.tasks].sum())
    return charged > headroom.left


def _charged_by_request(problem: Problem, headroom: Headroom) -> list[Kind]:
    """The kinds whose requests count under a ceiling."""
    asking = [kind for kind in problem.kinds if headroom.asked_by(kind.sample)]
    return [kind for kind in asking if not headroom.counts_domains_of(problem.pool, kind.sample)]


def _charged_by_domains(problem: Problem, slots: Ints, headroom: Headroom) -> int:
    """What the exclusive domains of these slots count under a ceiling."""
    pool = problem.pool
    members = [index for kind in problem.kinds if headroom.counts_domains_of(pool, kind.sample) for index in kind.tasks]
    if not members:
        return 0
    problem.spend(SEVERAL_PASSES, problem.hosts)
    shut = pool.shut_out.domains_of([problem.tasks[index] for index in members], slots[members].tolist())
    return int(pool.shut_out.cost_of_hosts(headroom.node, headroom.key)[shut].sum())


def _beside_other_tasks(problem: Problem, headroom: Headroom) -> Headroom:
    """What is left for domains, once the tasks that have none have had what they take wherever they go."""
    if headroom.key in problem.pool.labelled.parts:
        return headroom
    asked = [headroom.asked_by(kind.sample) * len(kind.tasks) for kind in _charged_by_request(problem, headroom)]
    return headroom._replace(left=headroom.left - sum(asked))


# What there is to choose from


def _range_on(problem: Problem, kind: Kind, hosts: Mask) -> tuple[int, int]:
    """The fewest and the most of a kind that could go to these hosts, by the room on them and on the others."""
    tasks = len(kind.tasks)
    offered = offers.offer_for(problem, kind).hosts
    counts = counts_on_hosts(problem, kind, offered, tasks)
    room_there = int(counts[hosts[offered]].sum())
    room_elsewhere = int(counts.sum()) - room_there
    return max(tasks - room_elsewhere, 0), min(tasks, room_there)


def _domains_for(problem: Problem, slots: Ints, kinds: list[Kind], headrooms: list[Headroom]) -> list[_Domain]:
    """Those with room for some of these kinds, each kind at its widest level. The first to be chosen comes first."""
    pool = problem.pool
    level_of = [widest_first(pool, kind.sample)[0] for kind in kinds]
    left = np.array([max(headroom.left, 1) for headroom in headrooms])
    costs_of_hosts = np.array([pool.shut_out.cost_of_hosts(node, key) for node, key, _ in headrooms]).T
    domains: list[_Domain] = []
    for level in dict.fromkeys(level_of):
        label = pool.hosts.label(level)
        room = np.zeros((len(label.values), len(kinds)), np.int64)
        is_unused = np.ones(len(room), np.bool_)
        for column, kind in enumerate(kinds):
            if level_of[column] == level:
                room[:, column] = _room_by_domain(problem, kind, level)
                is_unused[label.codes[slots[kind.tasks]]] = False
        costs = np.zeros((len(room), len(headrooms)), np.int64)
        np.add.at(costs, label.codes, costs_of_hosts)
        ranks = np.full(len(room), PLENTY)
        np.minimum.at(ranks, label.codes, pool.room.rows[:, RANK])
        cost_per_task = (costs / left).max(axis=1) / np.maximum(room.sum(axis=1), 1)

        codes = np.flatnonzero(room.any(axis=1))
        problem.spend(MODEL, len(codes))
        columns = cost_per_task[codes], is_unused[codes], ranks[codes], codes, costs[codes], room[codes]
        for *order, code, own_costs, own_room in zip(*[column.tolist() for column in columns], strict=True):
            domains.append(_Domain._make((*order, level, code, tuple(own_costs), tuple(own_room))))
    return sorted(domains)


def _room_by_domain(problem: Problem, kind: Kind, level: str) -> Ints:
    tasks = len(kind.tasks)
    hosts = offers.offer_for(problem, kind).hosts
    caps = caps_of(problem, kind, tasks)
    counts = counts_on_hosts(problem, kind, hosts, tasks, caps)
    return np.minimum(counts_in_domains(problem, level, hosts, counts, caps), tasks)


def _families(problem: Problem, domains: list[_Domain]) -> list[list[_Domain]]:
    """The domains that could stand in for each other: they cost and hold the same, and no rule tells them apart."""
    hosts = problem.pool.hosts
    rule_levels = {rule.level for kind in problem.kinds for rule in kind.rules.values() if not rule.soft} - {"host"}
    host_ids = hosts.label("host").values
    families: dict[Hashable, list[_Domain]] = {}
    for domain in domains:
        other_levels = sorted(rule_levels - {domain.level})
        position: Hashable = None
        if other_levels and domain.level == "host":
            slot = hosts.by_id[host_ids[domain.code]].slot
            position = tuple(hosts.label(level).codes.item(slot) for level in other_levels)
        elif other_levels:
            position = domain.code
        families.setdefault((domain.level, domain.costs, domain.room, position), []).append(domain)
    return list(families.values())


def _hold_too_few(costs: Ints, room: Ints, most: Ints, left: Ints, wanted: Ints) -> bool:
    """Whether some ceiling is too low for some kind, even if parts of domains could be had. Rows are families."""
    for own_costs, own_left in zip(costs.T, left, strict=True):
        for own_room, tasks in zip(room.T, wanted, strict=True):
            cost_per_task = own_costs / np.maximum(own_room, 1)
            order = np.argsort(cost_per_task)
            taken = fill_in_turn((own_room * most)[order], tasks)
            if taken @ cost_per_task[order] > own_left * (1 + 1e-9):
                return True
    return False
