"""Which of the hosts that fit is taken; spares; and drains."""

import itertools

import pytest

from tests.engine.kit import Bench, adopt, finish, host, job, many, part, policy, quota, remove, task, update


def test_pack_fills_a_host_and_spread_takes_the_emptiest():
    hosts = many(6, host, "h", cpu=3)
    assert sorted(Bench(hosts, many(7, task, "t")).by_host().values()) == [1, 3, 3]
    assert len(Bench(hosts, policy(strategy="spread"), many(6, task, "t")).by_host()) == 6
    assert len(Bench(hosts, many(6, task, "t", cpu=1, strategy="spread")).by_host()) == 6
    assert len(Bench(hosts, policy(strategy="spread"), many(3, task, "t", strategy="pack")).by_host()) == 1


@pytest.mark.parametrize(("fuller", "emptier"), [("elm", "oak"), ("oak", "elm")])
def test_of_two_like_hosts_pack_takes_the_fuller(fuller, emptier):
    pool = Bench(host("elm", cpu=9), host("oak", cpu=9), adopt("x", on=fuller, cpu=5), adopt("y", on=emptier, cpu=3))
    assert pool.send(task("a", cpu=2)) == [f"a starts on {fuller}"]


def test_a_little_memory_does_not_outweigh_every_other_resource():
    pool = Bench(host("elm", cpu=32, memory="64G"), host("oak", cpu=32, memory="64G"))
    pool.send(adopt("x", on="elm", cpu=1, memory="8001M"), adopt("y", on="oak", cpu=24, memory="8G"))
    assert pool.send(task("a", cpu=1, memory="4G")) == ["a starts on oak"]


def test_the_whole_order_of_hosts():
    pool = Bench(
        host("f-preferred", zone="n", state="provisioning", cost=9),
        host("e-reserved", reserved_for="lab", cost=9),
        host("d-cheap", cost=0.5),
        host("c-plain"),
        host("b-plain"),
        host("a-provisioning", state="provisioning", cost=0.1, reserved_for="lab"),
    )
    pool.send(many(6, task, "t", group="lab", prefer={"zone": "n"}))
    assert [id[0] for id in pool.running.values()] == ["f", "e", "d", "b", "c", "a"]


def test_a_tie_does_not_depend_on_the_order_of_registration():
    for ids in itertools.permutations(["h10", "h9", "h2"]):
        pool = Bench(host("gone"), remove("gone"), [host(id) for id in ids], many(3, task, "t"))
        assert list(pool.running.values()) == ["h10", "h2", "h9"]


def test_an_evicted_task_goes_back_where_it_ran_whatever_it_prefers():
    pool = Bench(host("oak", cpu=9), task("a", prefer={"zone": "n"}))
    pool.send(update("oak", state="down"))
    assert pool.send(host("elm", zone="n"), update("oak", state="provisioning")) == ["a starts on oak"]


def test_a_pool_with_no_disk_or_no_resources_at_all_still_places():
    pool = Bench(host("oak", cpu=2, disk=0), host("nil", resources={}), policy(strategy="spread"))
    pool.send(job("j", part("p", 2, cpu=1, disk=0)), task("free", resources={}))
    assert len(pool.running) == 3


# Spares


def test_a_spare_takes_only_what_a_loss_displaces():
    pool = Bench(policy(spares=1), host("ash", cpu=2), host("elm", cpu=2), host("oak", cpu=2))
    assert pool.send(many(3, task, "t", cpu=2)) == ["t0 starts on ash", "t1 starts on elm", "t2 waits: HELD_FOR_OTHERS"]
    assert pool.last("task.pending")["hosts"]["only"] == {"resource:cpu": 2, "spare": 1}
    assert pool.send(remove("elm"))[:2] == ["t1 leaves elm: HOST_LOST", "t1 starts on oak"]


def test_or_what_a_drain_moves():
    pool = Bench(policy(spares=1), host("elm"), host("oak"), task("a"))
    assert pool.send(update("elm", state="draining")) == ["a leaves elm: HOST_DRAINING", "a starts on oak"]


def test_but_not_what_was_preempted():
    pool = Bench(policy(spares=1), host("elm"), host("oak"), task("low", preemptible=True))
    assert pool.send(task("high", priority=1))[1:] == ["high starts on elm", "low waits: HELD_FOR_OTHERS"]
    assert pool.send(policy(spares=0)) == ["low starts on oak"]


def test_an_emptier_host_takes_over_as_the_spare():
    pool = Bench(host("elm", cpu=4), host("oak", cpu=4), adopt("x", on="elm", cpu=4), adopt("y", on="oak", cpu=1))
    assert pool.send(policy(spares=1), task("a", cpu=2)) == ["a waits: HELD_FOR_OTHERS"]
    assert pool.send(finish("x")) == ["x ends: FINISHED", "a starts on oak"]


def test_reserved_and_provisioning_hosts_are_never_the_spares():
    pool = Bench(policy(spares=3), host("ash", reserved_for="lab"), host("elm", state="provisioning"), host("oak"))
    pool.send(many(3, task, "t", group="lab"))
    assert pool.by_host().keys() == {"ash", "elm"}


# Drains


def test_a_drain_moves_each_task_once_it_has_a_place():
    pool = Bench(host("oak", cpu=5), task("big", cpu=3), task("small", cpu=2))
    assert pool.send(update("oak", state="draining")) == []
    assert pool.send(host("elm", cpu=2)) == ["small leaves oak: HOST_DRAINING", "small starts on elm"]
    assert pool.send(host("ash", cpu=3), task("new", cpu=3)) == [
        "big leaves oak: HOST_DRAINING",
        "big starts on ash",
        "new waits: INSUFFICIENT_RESOURCES",
    ]


def test_a_move_needs_no_quota():
    pool = Bench(host("oak", cpu=3), task("a", cpu=3, group="lab"))
    assert pool.send(quota("lab", max={"cpu": 1}), host("elm", cpu=3), update("oak", state="draining")) == [
        "a leaves oak: HOST_DRAINING",
        "a starts on elm",
    ]


def test_a_drain_does_not_spend_a_last_attempt():
    pool = Bench(host("oak", cpu=2), task("last", max_attempts=1), task("more", max_attempts=2))
    pool.send(host("elm", cpu=9), update("oak", state="draining"))
    assert pool.running == {"last": "oak", "more": "elm"}


def test_a_task_that_was_just_moved_can_still_be_preempted():
    pool = Bench(host("oak"), task("low", preemptible=True))
    pool.send(host("elm"), update("oak", state="draining"), task("high", priority=1))
    assert pool.running == {"high": "elm"}
