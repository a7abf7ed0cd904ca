"""Use by a label that the pool keeps no totals for, counted by going through its rounds. This loads NumPy and Numba."""

import functools
import math
import time

from allotd.answers.questions import AskUsage
from allotd.answers.usage import Usage
from allotd.cli.common.loading import Loaded, open_history, played_back, simulate
from allotd.cli.common.options import run_async
from allotd.cli.common.progress import Progress
from allotd.cli.common.subject import Subject
from allotd.connection import Connection
from allotd.engine.fit.finder import Finder
from allotd.runtime.replay.past import Playback, with_import
from allotd.state.usage import DAY


def recount(subject: Subject, question: AskUsage) -> Usage:
    label = question.by
    assert label is not None

    def split_once(finder: Finder, _: object) -> None:
        if finder.pool.groups.accounts.on_hosts.label != label:
            finder.pool.split_usage_by(label)

    with Progress() as progress:
        if subject.connection:
            loaded = run_async(_through_journal(subject.connection, label, question.start, subject.at, progress))
        else:
            assert subject.file is not None
            loaded = simulate(subject.file, subject.copy, subject.at, subject.tenant, progress, on_round=split_once)
    if loaded.source.pool.groups.accounts.on_hosts.label != label:  # there was no round
        loaded.source.pool.split_usage_by(label)
    return loaded.answer(question, subject.tenant).found


async def _through_journal(
    connection: Connection, label: str, start: float | None, at: float | None, progress: Progress
) -> Loaded:
    """From before the day on which the period starts, or else from as far back as the journal goes."""
    until = math.inf if at is None else at
    midnight = -math.inf if start is None else start // DAY * DAY
    async with open_history(connection) as history:
        asked = time.time()
        reaches_back = any(kept.time <= midnight and kept.resume >= history.journal.start for kept in history.snapshots)
        replica = await (history.opening(midnight) if reaches_back else history.earliest())
        if replica.pool.time > until:
            await history.opening(until)  # which says from when the history is kept
        replica = await with_import(history, replica, until)
        replica.pool.split_usage_by(label)
        playback = Playback(history, replica, until)
        async for _ in playback.rounds(functools.partial(progress, "reading the journal")):
            pass
    return played_back(playback, at, asked)
