"""Work is blocked until all of its dependencies have ended, and doomed once one in its `after` has not finished."""

from collections.abc import Iterable

import numpy as np

from allotd.state.arrays import has_a_cap
from allotd.state.nested import unlist
from allotd.state.pool import Pool
from allotd.state.work import BLOCKED, DOOMED, STATES, WAITING, State, Task, Work


def begin(pool: Pool, work: Work) -> None:
    """Blocks new work on its live dependencies, or dooms it if one in its `after` has ended without finishing."""
    live = {id for id in work.terms.dependencies if pool.is_live(id)}
    if any(id not in live and pool.ended.outcome(id) != "FINISHED" for id in work.terms.after):
        work.state = DOOMED
    else:
        block(pool, work, live)


def block(pool: Pool, work: Work, blockers: Iterable[str]) -> None:
    blockers = set(blockers)
    if not blockers:
        return
    work.state = BLOCKED
    work.blockers = blockers
    for id in blockers:
        pool.dependents.setdefault(id, {})[work] = None


def unblock(pool: Pool, work: Work) -> None:
    """Takes the work off the lists of all that it waits for. The caller sets its state."""
    for id in work.blockers or ():
        unlist(pool.dependents, id, work)
    work.blockers = None


def note_end(pool: Pool, id: str, finished: bool) -> None:
    """Some work has ended. Dooms those that needed it to finish, if it did not; frees those that wait for no more."""
    freed = []
    doomed = []
    for work in pool.dependents.pop(id, ()):
        blockers = work.blockers
        assert blockers is not None
        blockers.remove(id)
        if not finished and id in work.terms.after:
            unblock(pool, work)
            doomed.append(work)
        elif not blockers:
            freed.append(work)
    if pool.arrays.by_id and (capped := list(filter(has_a_cap, freed))):
        _release(pool, capped, BLOCKED)  # until they are let in
        freed = [work for work in freed if not has_a_cap(work)]
    if freed:
        _release(pool, freed, WAITING)
    if doomed:
        _release(pool, doomed, DOOMED)


def _release(pool: Pool, works: list[Work], state: State) -> None:
    """Their wait begins now. One task may have hundreds of thousands after it, so tasks are written by column."""
    pool.unblocked += works
    rows = []
    for work in works:
        if isinstance(work, Task):
            rows.append(work.row)
            pool.table.rare.blockers.pop(work.row, None)
        else:
            work.blockers = None
            work.state = state
            work.since = pool.time
            work.delay = 0.0
    columns = pool.table.columns
    at = np.array(rows, np.int64)
    columns.state[at] = STATES.index(state)
    columns.since[at] = pool.time
    columns.delay[at] = 0.0
