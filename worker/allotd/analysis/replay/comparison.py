"""What happened, beside what would have. The first pass over a history, and the report of both."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec import Struct

from allotd.analysis.replay.executors import Guesses, Medians
from allotd.analysis.replay.lives import Length, Life
from allotd.analysis.replay.meter import Course, Meter, Spread
from allotd.analysis.replay.replayer import Replayer
from allotd.analysis.replay.rounds import Author, RecordedRound, SimulatedRound
from allotd.answers.timeline import Moment
from allotd.engine.plugins import Plugins
from allotd.state.pool import Pool


class FollowedWork(Struct):
    """What happened to one task or job, and what would have."""

    id: str
    recorded: list[Moment]
    changed: list[Moment]


class Comparison(Struct):
    start: float | None  # of the first work
    end: float
    rounds: int
    first_difference: float | None  # the time of the first decision that differs
    recorded: Course
    changed: Course
    settings: int  # lines in the file
    idle_groups: list[str]  # that it names, and in which the history has no work
    guessed_lengths: int  # tasks that start only with the changes, and so run for their group's median length
    late_tasks: int  # that really started, and with the changes still wait at the history's end
    unconfirmed_rounds: int  # that this version decides otherwise even without the changes
    followed: FollowedWork | None = None


class Baseline:
    """Measures what happened, and hands on each task's length with the round that brought the task."""

    def __init__(
        self, pool: Pool, since: float, plugins: Plugins, version: str, keep: Callable[[int, str, Length], None]
    ) -> None:
        self.rounds = self.unconfirmed_rounds = 0
        self._pool = pool
        self._keep = keep
        # Decisions do not say why work failed; only events do.
        self._replayer = Replayer(pool, plugins, Author(version, dict(plugins.versions)), lenient=True)
        self._lengths: defaultdict[str, Spread] = defaultdict(Spread)
        self._stops: defaultdict[str, Spread] = defaultdict(Spread)
        self.meter = Meter(pool, since, self._ended)

    def follow(self, script: RecordedRound | SimulatedRound) -> None:
        self.rounds += 1
        if isinstance(script, SimulatedRound):
            self.meter.follow(self._pool, script.delta, script.events, script.durations)
            return
        again = self._replayer.step(script)
        events = again.decided.events if again and again.same and again.decided else None
        self.unconfirmed_rounds += events is None
        self.meter.follow(self._pool, script.delta, events, {})

    def guesses(self) -> Guesses:
        return Guesses(_medians(self._lengths), _medians(self._stops))

    def _ended(self, id: str, life: Life, length: Length) -> None:
        if length.seen and length.seconds is not None:
            self._lengths[life.group].add(length.seconds)
        if length.stopped_after is not None:
            self._stops[life.group].add(length.stopped_after)
        if length.seconds is not None or length.evicted_after or length.failed_after:
            self._keep(life.round, id, length)


def _medians(by_group: Mapping[str, Spread]) -> Medians:
    everyone = Spread()
    for spread in by_group.values():
        everyone.update(spread)
    return Medians({group: spread.quantile(0.5) for group, spread in by_group.items()}, everyone.quantile(0.5))
