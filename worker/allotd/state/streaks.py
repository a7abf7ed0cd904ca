"""Where like work has lately failed quickly, with no success in between. engine/work/host_health.py judges that.

Tasks are alike if they have the same tenant, the same group and the same request. A number stands for each such kind.
"""

from collections.abc import Sequence
from heapq import heappop, heappush

from msgspec import Struct

from allotd.messages.commands import Terms
from allotd.state import fingerprints
from allotd.state.work import Task

QUICK_SECONDS = 60.0  # an attempt that fails after longer says little about its host
REMEMBERED_SECONDS = 600.0
_FAILURES_IN_A_ROW = 4
_TASKS_REMEMBERED = 16


class Streak(Struct, array_like=True, gc=False):
    """The quick failures of one kind of work on one host."""

    first_arrival: int  # the earliest among its tasks
    began_at: float  # when the first attempt to fail began,
    failed_at: float  # and when it failed
    forget_at: float = 0.0
    failures: int = 0
    longest: float = 0.0  # of its attempts
    ids: tuple[str, ...] = ()  # of its latest tasks
    host_took_blame: bool = False  # for its latest failure
    keeps_failing: bool = False
    probations: int = 0  # that it has brought on the host


class Success(Struct, frozen=True, array_like=True, gc=False):
    host: str
    turn: int  # in which the attempt started
    began_at: float


class Kind(Struct, array_like=True):
    streaks: dict[str, Streak] = {}  # by host
    last_success: Success | None = None  # of the attempt that started last


def kind_of(task: Task) -> int:
    return fingerprints.of_task(task.group.path, task.shape, Terms(tenant=task.tenant), b"")


class Streaks:
    def __init__(self) -> None:
        self.kinds: dict[int, Kind] = {}  # those that have a streak
        self._expiries: list[tuple[float, int, str]] = []

    def load(self, number: int, kind: Kind) -> None:
        """Add some of a kind's streaks, from a snapshot."""
        self.kinds.setdefault(number, kind).streaks.update(kind.streaks)
        for host, streak in kind.streaks.items():
            heappush(self._expiries, (streak.forget_at, number, host))

    def note_failure(self, task: Task, host: str, now: float, *, host_took_blame: bool) -> None:
        """Call while the attempt still runs, and before the task has counted this failure."""
        began_at = min(task.began, now)
        if now - began_at > QUICK_SECONDS and not host_took_blame:
            return
        number = kind_of(task)
        kind = self.kinds.setdefault(number, Kind())
        if host not in kind.streaks:
            kind.streaks[host] = Streak(task.arrival, began_at, now)
            heappush(self._expiries, (now + REMEMBERED_SECONDS, number, host))
        streak = kind.streaks[host]

        # Attempts that were already running when the first failed may all have met the same passing trouble.
        is_a_new_try = streak.failures > 0 and task.since >= streak.failed_at
        fails_only_here = task.id in streak.ids and task.failed_on == (host,)
        streak.failures += 1
        streak.keeps_failing |= is_a_new_try and (streak.failures >= _FAILURES_IN_A_ROW or fails_only_here)
        streak.first_arrival = min(streak.first_arrival, task.arrival)
        streak.longest = max(streak.longest, min(now - began_at, QUICK_SECONDS))
        streak.ids = (*streak.ids, task.id)[-_TASKS_REMEMBERED:]
        streak.host_took_blame = host_took_blame
        streak.forget_at = max(streak.forget_at, now + REMEMBERED_SECONDS)

    def note_successes(self, tasks: Sequence[Task], hosts: Sequence[str | None]) -> None:
        """Each ends the streak of its kind on its host."""
        for task, host in zip(tasks, hosts, strict=True):
            number = kind_of(task)
            if host and number in self.kinds:
                kind = self.kinds[number]
                if kind.last_success is None or kind.last_success.turn < task.started:
                    kind.last_success = Success(host, task.started, task.began)
                self.end(number, host)

    def note_probation(self, number: int, host: str, forget_at: float) -> None:
        """The streak has put its host on probation. After an acquittal, `forget_at` may be sooner than it was."""
        streak = self.kinds[number].streaks[host]
        streak.probations += 1
        streak.forget_at = forget_at
        heappush(self._expiries, (forget_at, number, host))

    def end(self, number: int, host: str) -> None:
        kind = self.kinds.get(number)
        if kind and kind.streaks.pop(host, None) and not kind.streaks:
            del self.kinds[number]

    def forget_host(self, host: str) -> None:
        for number in list(self.kinds):
            self.end(number, host)

    def expire(self, now: float) -> None:
        while self._expiries and self._expiries[0][0] <= now:
            _, number, host = heappop(self._expiries)
            streak = self.kinds[number].streaks.get(host) if number in self.kinds else None
            if streak and streak.forget_at > now:
                heappush(self._expiries, (streak.forget_at, number, host))
            else:
                self.end(number, host)
