"""When all tasks are alike and the hosts are few, a kernel can try a million losses and pass on the doubtful ones."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from allotd.analysis.capacity.census import Census, Cohort, copies, has_whole_seat, homes
from allotd.analysis.capacity.matching import can_share
from allotd.analysis.status import overcommitted
from allotd.kernels.fit.rules import CAP_ALONE, EMPTIEST
from allotd.kernels.rows import SPLIT, Ints
from allotd.kernels.search import losses
from allotd.messages.commands import Rule
from allotd.state.labels import ABSENT
from allotd.state.pool import Pool
from allotd.state.rules import RuleKey, traits
from allotd.state.work import Job

_MOST_HOSTS = 20
_LOOKS = 5_000_000_000

_Keys = tuple[RuleKey, ...]  # of the hard rules. The tasks that have the same ones are a group.


def applies(census: Census) -> bool:
    if len(census.alive) > _MOST_HOSTS or census.finder.plugins.constraints or census.is_restricted:
        return False
    requests = {cohort.tasks[0].shape.request for cohort in census.cohorts}
    needs = {(request.resources, request.numa, request.ports, request.rules) for request in requests}
    return len(needs) == len({cohort.host_set for cohort in census.cohorts}) == 1


class Sieve:
    """A loss is a mask, with a bit for each host in the order of `_slots`. kernels/search/losses.py has the arrays."""

    def __init__(self, census: Census, twins: list[list[int]]) -> None:
        pool = census.pool
        sample = census.cohorts[0]
        task = sample.tasks[0]
        self._slots = [slot for same in twins for slot in same]
        self._followers = self._bits(slot for same in twins for slot in same[1:])  # lost only after the twin before

        # A task that restarts with its job leaves room for just one more, unless its host is not what it was.
        tasks = (member for cohort in census.cohorts for member in cohort.tasks)
        spoilt = {*overcommitted(pool), *(member.slot for member in tasks if not has_whole_seat(pool, member))}
        self._room_is_exact = not census.jobs_restart or not (spoilt or sample.ask[SPLIT])
        host_set = census.host_sets[sample.host_set]
        room = copies(census.room, sample.ask) * host_set
        gives_back = host_set & ~pool.hosts.mask(spoilt)
        usable = census.finder.filter(task).usable
        hosts = np.array([by_slot[self._slots] for by_slot in (room, gives_back, usable)], np.int64)

        rules = [rule for rule in task.shape.rules if not rule.soft]
        codes = [pool.hosts.label(rule.level).codes[self._slots] for rule in rules]
        domains = [np.where(c == ABSENT, losses.NO_DOMAIN, np.unique(c, return_inverse=True)[1]) for c in codes]
        self._domains = np.array(domains, np.int64).reshape(len(rules), len(self._slots))
        self._measures = np.array([traits(rule).measure for rule in rules], np.int64)

        groups = {keys: group for group, keys in enumerate(dict.fromkeys(map(_hard_keys, census.cohorts)))}
        self._terms = _terms(pool, list(groups), rules)
        runs = self._runs(census, groups)
        self._model = losses.LossModel(hosts, self._measures, self._domains, self._terms, runs)
        self._books = losses.open_books(self._model)
        self._left = np.full(len(groups) + 1, _LOOKS, np.int64)

    def _runs(self, census: Census, groups: dict[_Keys, int]) -> Ints:
        """A row for the tasks of each group that are on one host, and that the loss of the same hosts displaces."""
        runs = Counter[tuple[int, int, int]]()
        hosts_of_job: dict[Job, int] = {}
        for cohort in census.cohorts:
            group = groups[_hard_keys(cohort)]
            for task in cohort.tasks:
                job = task.restarts_with
                if job and job not in hosts_of_job:
                    hosts_of_job[job] = self._bits(homes(census.pool.running_tasks(job)))
                home = self._slots.index(task.slot)
                runs[group, home, hosts_of_job[job] if job else 1 << home] += 1
        return np.array([(*run, count) for run, count in runs.items()], np.int64)

    def _bits(self, slots: Iterable[int]) -> int:
        return sum(1 << self._slots.index(slot) for slot in slots)

    def doubtful(self, size: int) -> Iterator[list[int] | None]:
        """The losses of this size that it could not show to be survived; None if it has to give up."""
        mask = (1 << size) - 1
        while (mask := losses.next_doubtful(mask, self._followers, self._model, self._books, self._left)) > 0:
            yield [slot for index, slot in enumerate(self._slots) if mask >> index & 1]
            mask = losses.next_of_same_size(mask)
        if mask == losses.OUT_OF_LOOKS:
            yield None

    def settle(self, loss: list[int]) -> bool | None:
        """Whether a doubtful loss is survived; None if it takes a search to tell."""
        if not self._room_is_exact:
            return None
        if len(self._terms) == 1 and _greed_is_enough(self._measures, self._domains):
            return False
        books = self._books[0].copy()
        left = self._left.copy()
        losses.displace(self._bits(loss), self._model, books, left)
        for rule in np.flatnonzero(self._measures == CAP_ALONE):
            rows, limits = self._terms[:, rule].T
            room = np.bincount(self._domains[rule].clip(0), books[losses.FREE, : len(self._slots)]).astype(np.int64)
            caps = limits[:, None] - books[rows, : len(room)]
            if not can_share(left[:-1].tolist(), caps.tolist(), room.tolist()):
                return False
        # With one cap, which no two groups share, there is nothing that the flow leaves out.
        return True if self._measures.tolist() == [CAP_ALONE] else None


def _hard_keys(cohort: Cohort) -> _Keys:
    return tuple(key for key, rule in cohort.rules() if not rule.soft)


def _terms(pool: Pool, groups: list[_Keys], rules: list[Rule]) -> Ints:
    """By group and rule: the row in which its members are counted, and its cap."""
    rows: dict[RuleKey, int] = {}
    terms = np.zeros((len(groups), len(rules), 2), np.int64)
    for group, keys in enumerate(groups):
        for index, (key, rule) in enumerate(zip(keys, rules, strict=True)):
            terms[group, index] = rows.setdefault(key, len(rows)), pool.rules.members[key].cap(rule)
    return terms


def _greed_is_enough(measures: Ints, domains: Ints) -> bool:
    """Caps on nested domains form a matroid. One balance rule may lie over them all, but not under any."""
    caps = domains[measures == CAP_ALONE]
    balances = domains[measures == EMPTIEST]
    nested = all(_lies_within(a, b) or _lies_within(b, a) for a, b in combinations(caps, 2))
    return nested and len(balances) <= 1 and all(_lies_within(cap, level) for level in balances for cap in caps)


def _lies_within(fine: Ints, coarse: Ints) -> bool:
    pairs = {pair for pair in zip(fine.tolist(), coarse.tolist(), strict=True) if losses.NO_DOMAIN not in pair}
    return len(pairs) == len({domain for domain, _ in pairs})
