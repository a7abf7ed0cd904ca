"""The passes over a history: to write it out, to verify it, and to compare it with another course."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack

from allotd import __version__
from allotd.analysis.replay import exported
from allotd.analysis.replay.alternative import Alternative
from allotd.analysis.replay.comparison import Baseline, Comparison
from allotd.analysis.replay.replayer import Redecided
from allotd.analysis.replay.rounds import HistoryError, Recorded
from allotd.analysis.replay.settings import Settings
from allotd.analysis.replay.verification import Verdict, Verifier
from allotd.engine.plugins import Plugins
from allotd.journal.snapshot import freeze, thaw
from allotd.runtime.log import Log
from allotd.runtime.replay.lengths import temporary_lengths
from allotd.runtime.replay.published import open_events
from allotd.runtime.replay.source import Source, Stretch


async def export(source: Source, write: Callable[[bytes], None]) -> int:
    """Returns how many rounds it wrote."""
    async with source.open("exporting") as stretch:
        rounds, count = _recorded(stretch), 0
        for line in exported.opening_lines(stretch.pool):
            write(line)
        async for recorded in rounds:
            write(b"".join(exported.round_lines(recorded)))
            count += 1
        return count


async def verify(
    source: Source,
    plugins: Plugins,
    events_of: Log | None = None,
    watch: Callable[[Recorded, Redecided | None], None] | None = None,
) -> Verdict:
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


async def compare(source: Source, settings: Settings, plugins: Plugins) -> Comparison:
    with temporary_lengths() as lengths:
        async with source.open("measuring what happened") as stretch:
            baseline = Baseline(stretch.pool, plugins, __version__, lengths.keep)
            settings.meet_opening(stretch.pool)
            async for script in stretch.rounds:
                baseline.follow(script)
                settings.meet(script.delta.changes)
            start, end = baseline.meter.start, stretch.pool.time
        settings.refuse_unmet()
        recorded, guesses = baseline.meter.close(end), baseline.guesses()
        rounds, unconfirmed = baseline.rounds, baseline.unconfirmed_rounds
        del baseline, stretch
        async with source.open("running it with the changes") as stretch:
            pool = thaw(freeze(stretch.pool)) if stretch.simulated else stretch.pool
            alternative = Alternative(pool, settings, plugins, guesses, lengths.take(0))
            async for script in stretch.rounds:
                alternative.follow(script, lengths.take(script.delta.round))
            changed = alternative.close(end)
    return Comparison(
        *(start, end, rounds, alternative.parted_at, recorded, changed, settings.count, sorted(settings.idle_groups)),
        *(alternative.guessed, alternative.late, unconfirmed),
    )


def _recorded(stretch: Stretch) -> AsyncIterator[Recorded]:
    if stretch.simulated:
        raise HistoryError(
            "it has no recorded decisions, as what `allotd export` writes has; `allotd simulate` runs it"
        )
    return (script async for script in stretch.rounds if isinstance(script, Recorded))
