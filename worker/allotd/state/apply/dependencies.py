"""Work with `after` is blocked until those ids have finished, and doomed once one of them has ended otherwise."""

from collections.abc import Iterable

from allotd.state.pool import Pool
from allotd.state.work import BLOCKED, DOOMED, WAITING, Work


def begin(pool: Pool, work: Work) -> None:
    """Blocks new work on those of its `after` that are live, or dooms it if one has ended without finishing."""
    ended = [id for id in work.terms.after if id not in pool.tasks and id not in pool.jobs]
    if any(pool.ended.outcome(id) != "FINISHED" for id in ended):
        work.state = DOOMED
    else:
        block(pool, work, set(work.terms.after).difference(ended))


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
        del pool.dependents[id][work]
        if not pool.dependents[id]:
            del pool.dependents[id]
    work.blockers = None


def note_end(pool: Pool, id: str, finished: bool) -> None:
    """Some work has ended. Dooms its dependents or, if it `finished`, frees those that wait for nothing else."""
    for work in pool.dependents.pop(id, ()):
        assert work.blockers is not None
        work.blockers.remove(id)
        if finished and work.blockers:
            continue
        unblock(pool, work)
        work.state = WAITING if finished else DOOMED
        work.since = pool.time
        work.delay = 0.0
        pool.unblocked.append(work)
