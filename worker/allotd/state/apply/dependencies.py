"""Work with `after` is blocked until those ids have finished, and doomed once one of them has ended otherwise."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from allotd.state.work import BLOCKED, DOOMED, WAITING, Work

if TYPE_CHECKING:
    from allotd.state.pool import Pool


def begin(pool: Pool, work: Work) -> None:
    ended = [id for id in work.terms.after if id not in pool.tasks and id not in pool.jobs]
    if any(pool.ended.outcome(id) != "FINISHED" for id in ended):
        work.state = DOOMED
    else:
        block(pool, work, set(work.terms.after).difference(ended))


def block(pool: Pool, work: Work, blockers: Iterable[str]) -> None:
    if blockers := set(blockers):
        work.state, work.blockers = BLOCKED, blockers
        for id in blockers:
            pool.dependents.setdefault(id, {})[work] = None


def unblock(pool: Pool, work: Work) -> None:
    for id in work.blockers or ():
        del pool.dependents[id][work]
        if not pool.dependents[id]:
            del pool.dependents[id]
    work.blockers = None


def note_end(pool: Pool, id: str, finished: bool) -> None:
    for work in pool.dependents.pop(id, ()):
        pool.keep(work)
        assert work.blockers is not None
        work.blockers.remove(id)
        if not (finished and work.blockers):
            unblock(pool, work)
            work.state, work.since, work.delay = WAITING if finished else DOOMED, pool.time, 0.0
            pool.unblocked.append(work)
