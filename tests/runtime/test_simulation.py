"""Workers on a log in memory, with crashes and outages. A seed that is run alone shows its log."""

from collections import Counter

import pytest
import structlog

from allotd.connection import CannotRunError
from tests.runtime import virtual
from tests.runtime.checks import check
from tests.runtime.simulation import World
from tests.seeds import seeds

SEEDS = seeds(80)
ONLY = len(SEEDS) == 1


@pytest.fixture(autouse=True)
def quiet():
    if ONLY:
        yield
    else:
        with structlog.testing.capture_logs():
            yield


def simulate(seed, **options):
    async def live():
        world = World(seed, **options)
        try:
            await world.live()
            await check(world)
        except Exception as error:
            error.add_note(f"seed {seed}, {options}")
            raise
        finally:
            await world.aclose()
        return world

    return virtual.run(live())


def test_nothing_is_lost_or_repeated_whatever_goes_wrong():
    faults, trimmed = Counter(), 0
    for seed in SEEDS:
        world = simulate(seed)
        faults += world.faults
        trimmed += bool(world.trimmed)
    if not ONLY:
        assert trimmed
        assert {step for step, _ in faults} >= {"fence", "fenced", "produce", "commit", "committed", "late commit"}
        assert {fault for _, fault in faults} == {"crash", "pause", "error"}


def test_a_crash_at_each_step_of_one_run():
    whole = simulate(1, crash_at=0, seconds=2)
    assert whole.trimmed, "the run must be long enough for snapshots and trimming"
    for step in range(1, whole.steps):
        simulate(1, crash_at=step, seconds=2)


def test_a_seed_always_runs_the_same():
    first, second = simulate(3), simulate(3)
    assert (first.steps, first.faults, first._events) == (second.steps, second.faults, second._events)


def test_the_checks_catch_workers_that_are_not_fenced():
    with pytest.raises((AssertionError, CannotRunError)):
        for seed in range(200):
            simulate(seed, fencing=False)
