"""Measures one course of a history, in memory that does not grow with its length."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from allotd.analysis.replay.lives import Ended, Lives
from allotd.messages.commands import SubmitJob, SubmitTask
from allotd.messages.events import Event, JobFailed, MessageRejected, TaskFailed
from allotd.messages.quantities import resource_order
from allotd.state.bill import THOUSANDTHS_AN_HOUR
from allotd.state.changes import Delta, Evict, Want
from allotd.state.pool import Pool

_MOST_STEPS = 240
_FIRST_STEP_SECONDS = 2**-10
_Key = tuple[str, str]
_WAITING: _Key = ("waiting", "")
_RENT: _Key = ("rent", "")


class Spread(Counter[float]):
    """Seconds, counted to four significant digits."""

    def add(self, seconds: float) -> None:
        self[float(f"{seconds:.4g}") if seconds else 0.0] += 1

    def quantile(self, share: float) -> float | None:
        """The least value that this share of them are at or below."""
        left = math.ceil(round(share * self.total(), 9))
        for seconds in sorted(self):
            left -= self[seconds]
            if left <= 0:
                return seconds
        return None


class Waits(Struct):
    """A task that never started counts with the time that it waited in vain."""

    tasks: int = 0
    never_started: int = 0
    median: float | None = None
    p95: float | None = None


class TimeSeries(Struct):
    """Means over equal steps from the start; the last step may be shorter."""

    step: float
    waiting: list[float]
    use: dict[str, list[float | None]]


class Course(Struct):
    waits: Waits
    groups: dict[str, Waits]
    use: dict[str, float | None]  # the share of the capacity of the hosts that were not lost
    evictions: dict[str, int]
    failures: dict[str, int]  # of tasks and jobs; QUEUE_FULL counts submissions that were refused
    timeline: TimeSeries
    rent: float  # what rented hosts cost
    hosts_wanted: int


class Meter:
    def __init__(self, pool: Pool, since: float, ended: Ended | None = None) -> None:
        """It starts with the first work, and no earlier than `since`."""
        self.start = since if pool.tasks else None
        self._waits: defaultdict[str, Spread] = defaultdict(Spread)
        self._never_started = Counter[str]()
        self._evictions = Counter[str]()
        self._failures = Counter[str]()
        self._lives = Lives(pool, self._waited, ended)
        self._step = _FIRST_STEP_SECONDS
        self._steps = [defaultdict[_Key, float](float)]
        self._elapsed = 0.0
        self._capacity: dict[str, int] = {}
        self._hosts_version = -1
        self._hosts_wanted = 0
        self._levels = self._read_levels(pool)

    def follow(self, pool: Pool, delta: Delta, events: list[Event] | None, stated: Mapping[str, float]) -> None:
        """`pool` is as the round left it. Without events, the reasons for failures are not known."""
        if self.start is None and any(isinstance(change, SubmitTask | SubmitJob) for change in delta.changes):
            self.start = delta.time
        self._advance(delta.time)
        failed = self._lives.follow(pool, delta, stated)
        self._failures.update({"UNKNOWN": failed} if events is None else _failures(events))
        self._evictions.update(change.reason for change in delta.changes if type(change) is Evict)
        if pool.rentals.count:
            self._hosts_wanted += sum(type(change) is Want for change in delta.changes)
        self._levels = self._read_levels(pool)

    def close(self, end: float) -> Course:
        self._advance(end)
        self._lives.close(end)
        everyone = Spread()
        total = Counter[_Key]()
        for spread in self._waits.values():
            everyone.update(spread)
        steps = [step for step in self._steps if step]
        for step in steps:
            total.update(step)
        resources = sorted((name for kind, name in total if kind == "capacity"), key=resource_order)
        in_order = sorted(self._waits, key=lambda group: group.split("/"))
        return Course(
            _summary(everyone, self._never_started.total()),
            {group: _summary(self._waits[group], self._never_started[group]) for group in in_order},
            {name: _share(total, name) for name in resources},
            dict(sorted(self._evictions.items())),
            dict(sorted((+self._failures).items())),
            TimeSeries(
                self._step,
                [round(step[_WAITING] / step["seconds", ""], 3) for step in steps],
                {name: [_share(step, name) for step in steps] for name in resources},
            ),
            round(total[_RENT] / THOUSANDTHS_AN_HOUR, 4),
            self._hosts_wanted,
        )

    def _waited(self, group: str, seconds: float, started: bool) -> None:
        self._waits[group].add(round(seconds, 6))
        if not started:
            self._never_started[group] += 1

    def _read_levels(self, pool: Pool) -> list[tuple[_Key, int]]:
        """All that is averaged over time, as it stands until the next round."""
        hosts = pool.hosts
        if self._hosts_version != hosts.version:
            self._hosts_version = hosts.version
            self._capacity = dict(hosts.totals)
            out_of_service = [hosts.by_slot[slot] for slot in hosts.unusable if not hosts.by_slot[slot].lost]
            for host in out_of_service:
                for name, amount in host.machine.resources:
                    self._capacity[name] = self._capacity.get(name, 0) + amount
        levels = [(("seconds", ""), 1), (_WAITING, len(pool.waiting)), (_RENT, pool.rentals.hourly_cost)]
        for name, amount in self._capacity.items():
            levels += (("capacity", name), amount), (("used", name), self._lives.used[name])
        return levels

    def _advance(self, time: float) -> None:
        """The steps double in length whenever there would be too many."""
        until = 0.0 if self.start is None else time - self.start
        while until > self._step * _MOST_STEPS:
            self._step *= 2
            for earlier, later in zip(self._steps[::2], self._steps[1::2], strict=False):
                for key, amount in later.items():
                    earlier[key] += amount
            self._steps = self._steps[::2]
        while self._elapsed < until:
            index = int(self._elapsed // self._step)
            if index == len(self._steps):
                self._steps.append(defaultdict(float))
            step = self._steps[index]
            reached = min(until, (index + 1) * self._step)
            for key, level in self._levels:
                step[key] += level * (reached - self._elapsed)
            self._elapsed = reached


def _failures(events: list[Event]) -> Iterator[str]:
    for event in events:
        if isinstance(event, TaskFailed | JobFailed):
            yield event.reason
        elif type(event) is MessageRejected and event.reason == "QUEUE_FULL":
            yield "QUEUE_FULL"


def _summary(spread: Spread, never_started: int) -> Waits:
    return Waits(spread.total(), never_started, spread.quantile(0.5), spread.quantile(0.95))


def _share(amounts: Mapping[_Key, float], resource: str) -> float | None:
    capacity = amounts.get(("capacity", resource))
    return round(amounts.get(("used", resource), 0) / capacity, 5) if capacity else None
