"""The room that is kept: for many like guarantees at once, and beside holds."""

import numpy as np
import pytest

from allotd.analysis.asking import as_in_a_round, supposing
from allotd.analysis.status import kept_room
from allotd.engine.reserve.enforce.reserved import Reserved
from allotd.journal.snapshot import freeze, thaw
from allotd.kernels.rows import FENCES, KEPT
from allotd.state.trial import Trial
from tests.engine.kit import Bench, adopt, host, job, many, part, policy, quota, task, update

SIZES = {f"team{n}": 1 + n % 3 for n in range(12)}


@pytest.mark.parametrize("resource", ["cpu", "gpu"])
def test_each_owner_has_its_own_amount_kept_and_can_use_it(resource):
    owners = [quota(team, guaranteed={resource: size}) for team, size in SIZES.items()]
    pool = Bench(*many(4, host, "h", cpu=8, gpu=8), quota("*"), *owners)
    one = {"cpu": 1} | {resource: 1}
    pool.send(*many(32, task, "guest", group="guest", **one))
    assert len(pool.of("task.assigned")) == 32 - sum(SIZES.values())
    assert {team: kept.amounts[resource] for team, kept in kept_room(pool.pool).items()} == SIZES
    for team, size in SIZES.items():
        pool.send(*many(size, task, f"{team}-", group=team, **one))
    assert len(pool.of("task.assigned")) == 32
    assert not pool.of("task.evicted")


def test_what_is_kept_for_many_together_is_divided_among_them_host_by_host():
    owners = [quota(team, guaranteed={"cpu": size, "memory": f"{7 - 2 * size}Gi"}) for team, size in SIZES.items()]
    pool = Bench(
        *many(3, host, "lean", cpu=16, memory="4Gi"), *many(3, host, "fat", cpu=2, memory="16Gi"), *owners
    ).pool
    reserved, shares = Reserved(pool), np.zeros_like(pool.room.kept)
    for kept in reserved.kept.values():
        np.add.at(shares, kept.slots, kept.amounts)
        assert kept.amounts.sum(axis=0).tolist() == [kept.total(column) for column in range(shares.shape[1])]
    assert len(reserved.kept) == len(SIZES)
    assert shares.tolist() == pool.room.kept.tolist()


def test_a_hold_does_not_take_the_only_whole_host_from_a_guarantee():
    whole, halves = many(2, host, "whole", gpu=8), many(2, host, "half", gpu=8)
    services = [adopt(f"service{n}", on=f"half{n}", group="web", gpu=4) for n in range(2)]
    busy = [adopt(f"old{n}", on=f"whole{n}", group="web", gpu=8, time_limit=100) for n in range(2)]
    pool = Bench(
        policy(hold_after=10), whole, halves, quota("*"), quota("owner", guaranteed={"gpu": 8}), services, busy
    )
    pool.send(job("wide", part("rank", 2, gpu=8), group="guest", time_limit=5))
    pool.wait(20_000)
    pool.send(task("owed", group="owner", gpu=8))
    assert [event["id"] for event in pool.of("task.assigned")][-1:] == ["owed"]
    assert not pool.of("job.assigned")


def fenced_hosts(pool):
    return [id for id, each in sorted(pool.hosts.by_id.items()) if pool.room.rows[each.slot, FENCES] & KEPT]


def one_free_host():
    """The guarantee's room is on `b`, and would be on `a` if that were free."""
    hosts = host("a", cpu=4), host("b", cpu=4), host("c", cpu=2)
    return Bench(hosts, quota("*"), quota("owner", guaranteed={"cpu": 4}), adopt("old", on="a", cpu=4, group="guest"))


def test_a_trial_does_not_sway_kept_room_which_stands_still_until_the_next_stage():
    bench = one_free_host()
    pool, reserved = bench.pool, bench.engine.finder.reserved
    pool.begin_stage()
    with Trial(pool) as trial:
        trial.lift([pool.tasks["old"]])
        assert reserved.in_force and fenced_hosts(pool) == ["b"]
        pool.begin_stage()
        assert reserved.in_force and fenced_hosts(pool) == ["a"]


def test_kept_room_follows_what_a_question_supposes_and_comes_back():
    bench = one_free_host()
    fork = as_in_a_round(bench.engine.finder)
    pool = fork.pool
    assert fenced_hosts(pool) == ["b"]
    with supposing(fork, lifted=[pool.tasks["old"]]):
        assert fenced_hosts(pool) == ["a"]
    assert fenced_hosts(pool) == ["b"]
    with supposing(fork, lost=[pool.hosts.by_id["b"]]):
        assert fenced_hosts(pool) == ["c"]
    assert fenced_hosts(pool) == ["b"]
    assert not pool.hosts.by_id["b"].lost


@pytest.mark.parametrize("ids", ["abc", "cba", "bca"])
def test_status_of_a_pool_that_was_just_opened_shows_the_hosts_that_the_engine_keeps(ids):
    pool = Bench(
        [host(id, cpu=4, cost=1 if id == "b" else 2) for id in ids], quota("owner", guaranteed={"cpu": 4})
    ).pool
    assert kept_room(thaw(freeze(pool)))["owner"].hosts == kept_room(pool)["owner"].hosts == ["b"]


def going_down(**times):
    return [update(id, state="draining", down_at=time) for id, time in times.items()]


def test_room_is_kept_when_every_host_has_a_planned_maintenance():
    owner = quota("owner", guaranteed={"cpu": 4})
    pool = Bench(host("a", cpu=4), host("b", cpu=4), going_down(a=1_000, b=1_000), quota("*"), owner)
    pool.send(many(8, task, "guest", group="guest", time_limit=100))
    assert pool.by_host() == {"b": 4}
    assert pool.send(task("owed", cpu=4, group="owner", time_limit=100))[0] == "owed starts on a"


@pytest.mark.parametrize("plans", [{"a": 50}, {"a": 50, "b": 1_000}], ids=["stays up", "goes down later"])
def test_other_work_cannot_push_kept_room_onto_a_host_that_goes_down_sooner(plans):
    owner = quota("owner", guaranteed={"cpu": 4})
    pool = Bench(host("a", cpu=4), host("b", cpu=4), going_down(**plans), quota("*"), owner)
    assert pool.send(task("long", group="guest", time_limit=100)) == ["long waits: HELD_FOR_OTHERS"]
    assert pool.send(task("short", group="guest", time_limit=10)) == ["short starts on a"]
    assert pool.send(task("owed", cpu=4, group="owner", time_limit=100))[0] == "owed starts on b"
