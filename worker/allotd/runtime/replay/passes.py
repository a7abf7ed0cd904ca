"""The passes over a history: to write it out, to verify it, and to compare it with another course."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack

from allotd import __version__
from allotd.analysis.replay import exported
from allotd.analysis.replay.alternative import Alternative
from allotd.analysis.replay.comparison import Baseline, Comparison, FollowedWork
from allotd.analysis.replay.machines import BootWatch
from allotd.analysis.replay.replayer import Redecided
from allotd.analysis.replay.rounds import NOT_AN_EXPORT, HistoryError, RecordedRound
from allotd.analysis.replay.settings import Overrides
from allotd.analysis.replay.verification import Verification, Verifier
from allotd.analysis.timeline import Timeline
from allotd.connection import CannotRunError
from allotd.engine.plugins import Plugins
from allotd.journal.snapshot import freeze, thaw
from allotd.runtime.log import Log
from allotd.runtime.replay.lengths import temporary_lengths
from allotd.runtime.replay.published import open_events
from allotd.runtime.replay.source import HistorySource, OpenedHistory


async def export(source: HistorySource, write: Callable[[bytes], None]) -> tuple[int, float]:
    """Returns how many rounds it wrote, and the time that it reached."""
    checksum = exported.Checksum()

    def put(lines: bytes) -> None:
        checksum.add(lines)
        write(lines)

    async with source.open("exporting") as stretch:
        rounds, count, time = _recorded(stretch), 0, stretch.pool.time
        for line in exported.opening_lines(stretch.pool):
            put(line)
        async for recorded in rounds:
            put(b"".join(exported.round_lines(recorded)))
            count, time = count + 1, recorded.delta.time
    write(checksum.closing_line())
    return count, time


async def verify(
    source: HistorySource,
    plugins: Plugins,
    events_of: Log | None = None,
    watch: Callable[[RecordedRound, Redecided | None], None] | None = None,
) -> Verification:
    """Stops at the first round that is wrong. With `events_of`, what was published is compared too."""
    async with source.open("deciding again", exact_start=False) as stretch, AsyncExitStack() as stack:
        topic = await stack.enter_async_context(open_events(events_of, stretch.pool.seq)) if events_of else None
        verifier = Verifier(stretch.pool, plugins, __version__)
        async for recorded in _recorded(stretch):
            again = verifier.check(recorded, await topic.through(recorded.delta.seq) if topic else None)
            if watch:
                watch(recorded, again)
            if not verifier.verdict.verified:
                break
        return verifier.verdict


async def compare(source: HistorySource, settings: Overrides, plugins: Plugins, id: str | None = None) -> Comparison:
    """With an id, that task or job is also followed through both courses."""
    then, now = (Timeline(id), Timeline(id)) if id else (None, None)
    with temporary_lengths() as lengths:
        async with source.open("measuring what happened") as stretch:
            since = max(stretch.pool.time, source.period.start or 0)
            baseline = Baseline(stretch.pool, since, plugins, __version__, lengths.keep)
            boots = BootWatch(stretch.pool)
            settings.meet_opening(stretch.pool)
            for timeline in filter(None, (then, now)):
                timeline.open(stretch.pool)
            async for script in stretch.rounds:
                baseline.follow(script)
                boots.follow(script.delta)
                settings.meet(script.delta.changes)
                if then:
                    then.follow(script.delta)
            start, end = baseline.meter.start, max(stretch.pool.time, since)
        if then and then.kind is None:
            raise CannotRunError(f"this history has no task or job {id!r} that waited or ran")
        settings.refuse_unmet()
        boot_times = boots.boot_times(settings)
        recorded, guesses = baseline.meter.close(end), baseline.guesses()
        rounds, unconfirmed = baseline.rounds, baseline.unconfirmed_rounds
        del baseline, stretch
        async with source.open("running it with the changes") as stretch:
            pool = thaw(freeze(stretch.pool)) if stretch.simulated else stretch.pool
            alternative = Alternative(pool, since, settings, plugins, guesses, boot_times, lengths.take(0), now)
            async for script in stretch.rounds:
                alternative.follow(script, lengths.take(script.delta.round))
            changed = alternative.close(end)
    return Comparison(
        *(start, end, rounds, alternative.parted_at, recorded, changed, settings.count, sorted(settings.idle_groups)),
        *(alternative.guessed, alternative.late, unconfirmed),
        FollowedWork(then.id, then.moments, now.moments) if then and now else None,
    )


def _recorded(stretch: OpenedHistory) -> AsyncIterator[RecordedRound]:
    if stretch.simulated:
        raise HistoryError(NOT_AN_EXPORT)
    return (script async for script in stretch.rounds if isinstance(script, RecordedRound))
