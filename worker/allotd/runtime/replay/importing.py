"""Starts a new pool from another's state.

The state goes into the journal in parts, which count only once the last is there. So an import that is interrupted
leaves a pool that is still new.
"""

from itertools import chain, pairwise

from allotd.analysis.progress import Progress
from allotd.connection import CannotRunError
from allotd.journal.entries import ImportedPart, Resignation
from allotd.journal.snapshot import freeze
from allotd.runtime.leader.journal_writer import take_the_lead
from allotd.runtime.log import INPUTS, OUTPUTS, Log
from allotd.runtime.recovery.gaps import ensure_topics
from allotd.runtime.recovery.history import History, Replica
from allotd.runtime.settings import Settings
from allotd.state.pool import Pool


async def refuse_unless_new(log: Log) -> Replica:
    """Returns what the journal holds, which is at most an import that was interrupted."""
    missing = await log.missing()
    existing = [topic for topic in (*INPUTS, *OUTPUTS) if topic not in missing]
    used = {topic for (topic, _), span in (await log.spans(existing) if existing else {}).items() if span.end}
    replica = await (await History.open(log)).state() if used == {"journal"} else Replica()
    if used - {"journal"} or replica.pool.round:
        raise _not_new(f"{' and '.join(map(log.name, sorted(used)))} {'have' if len(used) > 1 else 'has'} been used")
    return replica


async def import_pool(log: Log, pool: Pool, settings: Settings, progress: Progress) -> None:
    replica = await refuse_unless_new(log)
    await ensure_topics(log, may_create=True)
    await log.check_settings()
    async with take_the_lead(log, replica, settings) as writer:
        if replica.pool.round:
            raise _not_new("a worker has just begun to run it")
        for index, (part, following) in enumerate(pairwise(chain(freeze(pool), [None]))):
            assert part is not None
            await writer.write(ImportedPart(settings.clock(), index, following is None, pool.seq, part))
            progress("writing the state, at part", index, None)
        await writer.write(Resignation(settings.clock()))


def _not_new(why: str) -> CannotRunError:
    return CannotRunError(
        f"nothing was imported, because the pool is not new: {why}. Choose another --pool, or delete this one's topics"
    )
