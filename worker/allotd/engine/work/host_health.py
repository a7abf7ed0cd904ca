"""Decides whether a host is to blame when work keeps failing quickly on it. state/streaks.py keeps the record.

Such a host is doubted at first, so that work goes elsewhere if it can. It goes on probation once like work is seen to
run well elsewhere, and comes off it at once if that work turns out to fail everywhere.

A tenant can make its work fail wherever it likes, so what its failures bring on a host holds only for its own work.
"""

from typing import NamedTuple

import numpy as np

from allotd.engine import steps
from allotd.engine.record import RoundRecord
from allotd.state.changes import Doubt, EndProbation, Probation
from allotd.state.hosts import Host
from allotd.state.streaks import REMEMBERED_SECONDS, Kind, Streak, Success, kind_of
from allotd.state.work import Task

_FIRST_PROBATION = 300.0
_MOST_DOUBLINGS = 6
_MOST_PROBATIONS_UNTRIED = 10  # after which it takes work again, whatever waits

HostVerdict = Doubt | Probation | EndProbation


class _Sample(NamedTuple):
    """How to find a kind of work in the table of tasks, and whose it is."""

    account: int
    shape: int
    tenant: str | None


class HostHealth:
    def __init__(self, record: RoundRecord) -> None:
        self._pool = record.pool
        self._record = record
        self._failed_now: dict[int, tuple[_Sample, set[str]]] = {}  # by the number of a kind, with the hosts

    def note_failure(self, task: Task) -> None:
        """Call while the attempt still runs."""
        _, hosts = self._failed_now.setdefault(kind_of(task), (_sample(task), set()))
        hosts.add(self._pool.hosts.by_slot[task.host].id)

    def judge(self) -> list[HostVerdict]:
        """What follows from the failures that have been noted since the last call."""
        verdicts = []
        for number, (sample, hosts) in self._failed_now.items():
            verdicts += self._judge_kind(number, sample, hosts)
        self._failed_now.clear()
        return verdicts

    def at_end_of_probation(self, host: Host, tenant: str | None) -> Probation | EndProbation:
        """It goes on while a task that failed there still waits, since that would spend its next attempt there too."""
        number = host.standing(tenant).failing_kind
        kind = self._pool.streaks.kinds.get(number)
        streak = kind.streaks.get(host.id) if kind else None
        if kind and streak and streak.probations < _MOST_PROBATIONS_UNTRIED:
            tasks = filter(None, map(self._pool.tasks.get, streak.ids))
            waiting = next((task for task in tasks if not task.running), None)
            if waiting and self._hosts_are_to_blame(kind, _sample(waiting)):
                return _probation(host, number, streak, tenant)
        return EndProbation(host.id, tenant=tenant)

    def _judge_kind(self, number: int, sample: _Sample, failed_now: set[str]) -> list[HostVerdict]:
        """Acquits, puts on probation or doubts each host where this kind keeps failing. Only a new failure accuses."""
        kind = self._pool.streaks.kinds.get(number)
        if kind is None:
            return []
        are_to_blame = self._hosts_are_to_blame(kind, sample)
        verdicts: list[HostVerdict] = []
        for id, streak in _failing(kind).items():
            host = self._pool.hosts.by_id[id]
            standing = host.standing(sample.tenant)
            if standing.failing_kind == number and not are_to_blame:
                verdicts.append(EndProbation(id, is_acquitted=True, tenant=sample.tenant))
            elif id not in failed_now or host.lapsed or standing.probation_ends is not None:
                continue
            elif are_to_blame:
                verdicts.append(_probation(host, number, streak, sample.tenant))
            elif standing.doubt_ends is None:
                verdicts.append(Doubt(id, REMEMBERED_SECONDS, sample.tenant))
        return verdicts

    def _hosts_are_to_blame(self, kind: Kind, sample: _Sample) -> bool:
        """Whether the hosts where this kind keeps failing are at fault, and not the work. One answer covers them all.

        The evidence is like work that has succeeded or still runs well. The older that is, the more of it is needed.
        """
        failing = _failing(kind)
        if not failing:
            return False
        streaks = failing.values()
        self._record.spend(steps.JUDGE_FAILURES, len(self._pool.tasks) + 100 * len(kind.streaks))

        good = self._running_well(sample, longer_than=max(streak.longest for streak in streaks))
        if kind.last_success:
            good.append(kind.last_success)

        if any(each.host in failing and each.began_at >= failing[each.host].began_at for each in good):
            return False  # a host runs some of it well while some fails there, so the tasks differ
        elsewhere = [each for each in good if each.host not in failing]
        first_began_at = min(streak.began_at for streak in streaks)
        if any(each.began_at >= first_began_at for each in elsewhere):
            return True  # like work that began since the failures did runs well on another host

        # What runs well is older than what fails. It could be the good half of a sweep, so it needs as many hosts.
        first_arrival = min(streak.first_arrival for streak in streaks)
        if len({each.host for each in elsewhere if each.turn > first_arrival}) >= len(failing):
            return True
        # What started before any of this was submitted may be quite another program, so that needs more hosts.
        sound = {each.host for each in good}
        if sound.isdisjoint(kind.streaks) and len(sound) > len(kind.streaks):
            return True
        # With no such evidence, it goes by what the hosts' own executors say.
        return all(streak.host_took_blame for streak in streaks) and self._few_take_the_blame(kind)

    def _few_take_the_blame(self, kind: Kind) -> bool:
        """A tenth of the hosts, or two, but never all. If more do, it is probably the work that breaks them."""
        hosts = len(self._pool.hosts.by_id)
        owning_up = sum(streak.host_took_blame for streak in kind.streaks.values())
        return owning_up < hosts and owning_up <= max(hosts // 10, 2)

    def _running_well(self, sample: _Sample, longer_than: float) -> list[Success]:
        """On each host, the latest attempt of a kind that has run for twice as long as failing takes."""
        pool = self._pool
        columns = pool.table.columns
        is_alike = (columns.shape == sample.shape) & (columns.account == sample.account)
        is_alike[list(pool.table.rare.postponement)] = False
        rows = np.flatnonzero(is_alike & (columns.started > 0))
        rows = rows[np.argsort(-columns.started[rows])]
        began = np.maximum(columns.since[rows], columns.start_after[rows])
        has_lasted = (pool.time - began >= 2 * longer_than) & (began < pool.time)
        rows = rows[has_lasted]
        slots, latest = np.unique(columns.host[rows], return_index=True)  # the rows are sorted, the latest first
        hosts = pool.hosts.ids.take(slots).tolist()
        return list(map(Success, hosts, columns.started[rows][latest].tolist(), began[has_lasted][latest].tolist()))


def _sample(task: Task) -> _Sample:
    return _Sample(task.group.leaf, task.shape.row, task.tenant)


def _failing(kind: Kind) -> dict[str, Streak]:
    return {host: streak for host, streak in kind.streaks.items() if streak.keeps_failing}


def _probation(host: Host, kind: int, streak: Streak, tenant: str | None) -> Probation:
    return Probation(host.id, kind, _FIRST_PROBATION * 2 ** min(streak.probations, _MOST_DOUBLINGS), tenant)
