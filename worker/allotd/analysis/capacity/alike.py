"""When all tasks are alike and the hosts are few, a kernel can try a million losses and pass on the doubtful ones."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from allotd.analysis.capacity.census import Census, copies, has_whole_seat, homes
from allotd.analysis.capacity.loss import restarting_job
from allotd.analysis.capacity.matching import can_share
from allotd.analysis.status import overcommitted
from allotd.kernels.fit.rules import CAP_ALONE, EMPTIEST
from allotd.kernels.rows import SPLIT, Ints
from allotd.kernels.search import losses
from allotd.state.labels import ABSENT
from allotd.state.rules import traits
from allotd.state.work import Job

_MOST_HOSTS = 20
_LOOKS = 5_000_000_000


def applies(census: Census) -> bool:
    if len(census.alive) > _MOST_HOSTS or census.finder.plugins.constraints or census.is_restricted:
        return False
    requests = {cohort.tasks[0].shape.request for cohort in census.cohorts}
    needs = {(request.resources, request.numa, request.ports, request.rules) for request in requests}
    return len(needs) == len({cohort.host_set for cohort in census.cohorts}) == 1


class Sieve:
    def __init__(self, census: Census, twins: list[list[int]]) -> None:
        pool, sample = census.pool, census.cohorts[0]
        self._slots = slots = [slot for same in twins for slot in same]
        self._followers = sum(1 << slots.index(slot) for same in twins for slot in same[1:])
        host_set, task = census.host_sets[sample.host_set], sample.tasks[0]
        hard = [index for index, rule in enumerate(task.shape.rules) if not rule.soft]
        rules = [task.shape.rules[index] for index in hard]

        # A task that restarts with its job leaves room for just one more, unless its host is not what it was.
        tasks = (member for cohort in census.cohorts for member in cohort.tasks)
        spoilt = {*overcommitted(pool), *(member.slot for member in tasks if not has_whole_seat(pool, member))}
        gives_back = host_set & ~pool.hosts.mask(spoilt)
        usable = census.finder.filter(task).usable
        columns = copies(census.room, sample.ask) * host_set, gives_back, usable
        hosts = np.array([column[slots] for column in columns], np.int64)

        codes = [pool.hosts.label(rule.level).codes[slots] for rule in rules]
        domains = [np.where(c == ABSENT, losses.NO_DOMAIN, np.unique(c, return_inverse=True)[1]) for c in codes]
        self._domains = np.array(domains, np.int64).reshape(len(rules), len(slots))
        self._measures = np.array([traits(rule).measure for rule in rules], np.int64)

        groups: dict[tuple[object, ...], int] = {}
        keys: dict[object, int] = {}
        terms: list[list[tuple[int, int]]] = []
        runs = Counter[tuple[int, int, int]]()
        triggers: dict[Job, int] = {}
        for cohort in census.cohorts:
            own = [cohort.keys[index] for index in hard]
            if (group := groups.setdefault(tuple(own), len(groups))) == len(terms):
                caps = {key: pool.rules.members[key].cap(rule) for key, rule in zip(own, rules, strict=True)}
                terms.append([(keys.setdefault(key, len(keys)), cap) for key, cap in caps.items()])
            for member in cohort.tasks:
                if (job := restarting_job(member)) and job not in triggers:
                    triggers[job] = sum(1 << slots.index(slot) for slot in homes(pool.running_tasks(job)))
                home = slots.index(member.slot)
                runs[group, home, triggers[job] if job else 1 << home] += 1
        self._terms = np.array(terms, np.int64).reshape(len(groups), len(rules), 2)
        counted = np.array([(*run, count) for run, count in runs.items()], np.int64)
        self._model = losses.LossModel(hosts, self._measures, self._domains, self._terms, counted)
        self._books = losses.open_books(self._model)
        self._left = np.full(len(groups) + 1, _LOOKS, np.int64)

        self._room_is_exact = not census.jobs_restart or not (spoilt or sample.ask[SPLIT])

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
        books, left = self._books[0].copy(), self._left.copy()
        mask = sum(1 << self._slots.index(slot) for slot in loss)
        losses.displace(mask, self._model, books, left)
        for rule in np.flatnonzero(self._measures == CAP_ALONE):
            rows, limits = self._terms[:, rule].T
            room = np.bincount(self._domains[rule].clip(0), books[losses.FREE, : len(self._slots)]).astype(np.int64)
            caps = limits[:, None] - books[rows, : len(room)]
            if not can_share(left[:-1].tolist(), caps.tolist(), room.tolist()):
                return False
        # With one cap, which no two groups share, there is nothing that the flow leaves out.
        return True if self._measures.tolist() == [CAP_ALONE] else None


def _greed_is_enough(measures: Ints, domains: Ints) -> bool:
    """Caps on nested domains form a matroid. One balance rule may lie over them all, but not under any."""
    caps, balances = domains[measures == CAP_ALONE], domains[measures == EMPTIEST]
    nested = all(_lies_within(a, b) or _lies_within(b, a) for a, b in combinations(caps, 2))
    return nested and len(balances) <= 1 and all(_lies_within(cap, level) for level in balances for cap in caps)


def _lies_within(fine: Ints, coarse: Ints) -> bool:
    pairs = {pair for pair in zip(fine.tolist(), coarse.tolist(), strict=True) if losses.NO_DOMAIN not in pair}
    return len(pairs) == len({domain for domain, _ in pairs})
