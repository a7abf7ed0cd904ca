"""Snapshots. The engine's stateful test checks them on random pools too."""

import pytest

from allotd.journal import snapshot
from allotd.journal.snapshot import digest, freeze, thaw
from tests.engine.kit import (
    Bench,
    cancel_job,
    finish,
    heartbeat,
    host,
    job,
    many,
    part,
    policy,
    quota,
    remove,
    task,
    update,
)
from tests.state.recount import check_books


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(snapshot, "_PART_BYTES", 1)
    hosts = many(3, host, "h", cpu=4, gpu=1, lease=500)
    return Bench(hosts, quota("*"), many(4, task, "t", gpu=0.5), job("j", part("p", 2, cpu=3)), task("big", cpu=4))


def test_a_snapshot_has_the_state_of_the_moment_when_it_was_begun(bench):
    before, parts = digest(bench.pool), freeze(bench.pool)
    bench.send(remove("h0"), host("new", cpu=9, gpu=4), finish("t2"), cancel_job("j"), task("late"))
    bench.send(update("big", priority=5), update("t3", time_limit=60))
    pool = thaw(parts)
    assert digest(pool) == before != digest(bench.pool)
    check_books(pool)


@pytest.mark.parametrize(
    "message", [heartbeat("h0"), quota("*", weight=2), policy(spares=1), finish("t0"), cancel_job("never")]
)
def test_the_digest_tells_states_apart(message):
    def after(message):
        pool = Bench(host("h0", lease=500), quota("*"), task("t0"))
        pool.send(message)
        pool.pool.seq = 0
        return digest(pool.pool)

    assert after(message) == after(message) != after(finish("unknown"))


def test_a_snapshot_without_its_end_is_refused(bench):
    with pytest.raises(ValueError, match="last part"):
        thaw(list(freeze(bench.pool))[:-1])


_EARLIER = [f"{number:0200}" for number in range(20)]


@pytest.mark.parametrize(
    "build",
    [
        lambda id: task(id, after=_EARLIER),
        lambda id: job(id, part("p"), after=_EARLIER),
        lambda id: job(id, part("p", require={"host": _EARLIER})),
    ],
    ids=["tasks after others", "jobs after others", "jobs with long requests"],
)
def test_parts_stay_small_whatever_makes_the_work_large(monkeypatch, build):
    """A part that is too large could be exported, and never imported."""
    monkeypatch.setattr(snapshot, "_PART_BYTES", 20_000)
    pool = Bench([task(id) for id in _EARLIER], many(100, build, "w")).pool
    parts = list(freeze(pool))
    assert max(map(len, parts)) < 3 * 20_000
    assert digest(thaw(parts)) == digest(pool)
