"""What every question needs of a pool before the engine's checks can be put to it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from allotd.engine.fit.finder import Finder
from allotd.engine.reserve.enforce.set_aside import SetAside
from allotd.engine.reserve.enforce.spares import Spares
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.trial import Trial
from allotd.state.work import IN_GANG, Place, Task, Work


def as_in_a_round(finder: Finder) -> Finder:
    """The journal does not say which hosts are spare or kept, so choose them as a round would, in a fork."""
    fork = _forked(finder)
    _choose_spares(fork)
    _keep_room_anew(fork)
    return fork


@contextmanager
def as_before_placing(finder: Finder, tasks: Sequence[Task]) -> Iterator[Finder]:
    """As `as_in_a_round`, for a round in which these running tasks have yet to be placed."""
    fork = _forked(finder)
    with Trial(fork.pool) as trial:
        trial.lift(tasks)
        _choose_spares(fork)
        _keep_room_anew(fork)
        yield fork


@contextmanager
def supposing(
    fork: Finder, *, lost: Sequence[Host] = (), lifted: Sequence[Task] = (), placed: Mapping[Task, Place] | None = None
) -> Iterator[None]:
    """Inside, hosts are lost and tasks have left or taken places. The room that is kept follows, in and out again."""
    with Trial(fork.pool) as trial:
        trial.on_exit(partial(_keep_room_anew, fork))
        if lost:
            _set_lost(fork, lost, True)
            trial.on_exit(partial(_set_lost, fork, lost, False))
        # A trial of their own, so that the tasks are back before the room is chosen.
        with Trial(fork.pool) as moves:
            moves.lift(lifted)
            if placed:
                moves.occupy(list(placed), list(placed.values()))
            _keep_room_anew(fork)
            yield


def _forked(finder: Finder) -> Finder:
    """A finder whose hosts can be loaded and fenced without touching the pool's."""
    finder.pool.hosts.rank()
    fork = Finder(finder.pool.fork(), finder.plugins)
    fork.refresh()
    return fork


def _choose_spares(fork: Finder) -> None:
    if fork.pool.rentals.by_id:
        SetAside(fork.pool).choose()
    Spares(fork.pool).choose()


def _keep_room_anew(fork: Finder) -> None:
    """At once, since the first to ask for it might be in the middle of some other trial."""
    fork.pool.begin_stage()
    fork.reserved.keep_room()


def _set_lost(fork: Finder, hosts: Sequence[Host], lost: bool) -> None:
    for host in hosts:
        with fork.pool.hosts.changing(host):
            host.lapsed = lost
    fork.pool.shut_out.note_hosts([host.slot for host in hosts])
    fork.pool.shut_out.recount()
    fork.refresh()


def waiting_work(pool: Pool) -> Iterator[Work]:
    """Each task that waits by itself, and each job that has a gang."""
    yield from (task for task in pool.waiting.values() if task.state != IN_GANG)
    yield from (job for job in pool.jobs.values() if job.gang)
