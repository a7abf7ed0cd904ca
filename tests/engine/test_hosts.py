"""Hosts: what they take, what outlasts a registration, leases, adoption and sync."""

import pytest

from allotd.engine.engine import Engine
from allotd.engine.rounds import Conditions
from allotd.state.pool import Pool
from tests.engine.kit import (
    Bench,
    adopt,
    as_dicts,
    batch,
    finish,
    heartbeat,
    host,
    many,
    policy,
    quota,
    remove,
    sync,
    task,
    transcript,
    unquota,
    update,
)


@pytest.mark.parametrize(
    ("wanted", "hosts"),
    [
        (9, {"nine"}),
        (["9", "new"], {"nine", "word"}),
        ({"min": 10}, {"twenty"}),
        ({"max": 19}, {"nine"}),
        ({"not": 20}, {"nine", "word", "bare"}),
        ({"not": ["new", 9], "exists": True}, {"twenty"}),
        ({"exists": False}, {"bare"}),
    ],
)
def test_labels_bind(wanted, hosts):
    models = {"nine": 9, "twenty": 20, "word": "new", "bare": None}
    pool = Bench([host(id, labels={"model": model}) for id, model in models.items()])
    pool.send(many(4, task, "t", require={"model": wanted}))
    assert pool.by_host().keys() == hosts


def test_every_taint_must_be_tolerated():
    pool = Bench(host("oak", cpu=9, taints=["hot", "loud"]))
    assert pool.send(task("some", tolerate=["hot"]), task("all", tolerate=["loud", "hot", "wet"])) == [
        "all starts on oak",
        "some waits: NO_MATCHING_HOST",
    ]


def test_a_reserved_host_takes_its_group_and_those_below():
    pool = Bench(host("oak", cpu=9, reserved_for="lab/x"))
    pool.send([task(group, group=group) for group in ("lab", "lab/x", "lab/x/y", "lab/xy")])
    assert pool.running.keys() == {"lab/x", "lab/x/y"}


def test_overcommit_multiplies_the_resource_that_it_names():
    pool = Bench(host("oak", cpu=2, memory="4G", overcommit={"cpu": 2.5}), many(6, task, "t"), task("m", memory="5G"))
    assert pool.waiting == {"t5": "INSUFFICIENT_RESOURCES", "m": "NO_HOST_LARGE_ENOUGH"}


def test_a_host_that_registers_again_is_still_charged():
    pool = Bench(host("oak", cpu=5), task("a", cpu=4))
    assert pool.send(host("oak", cpu=5, zone="n"), task("b", cpu=2)) == ["b waits: INSUFFICIENT_RESOURCES"]
    assert pool.send(host("oak", cpu=6)) == ["b starts on oak"]


@pytest.mark.parametrize(
    ("field", "value", "clear"), [("state", "cordoned", "ready"), ("taints", ["hot"], []), ("reserved_for", "lab", "")]
)
def test_what_the_operator_set_outlasts_a_registration_but_not_a_removal(field, value, clear):
    pool = Bench(host("oak", cpu=9), update("oak", **{field: value}))
    assert pool.send(host("oak", cpu=8), task("a")) == ["a waits: NO_MATCHING_HOST"]
    assert pool.send(update("oak", **{field: clear})) == ["a starts on oak"]
    assert pool.send(finish("a"), update("oak", **{field: value}), remove("oak"), host("oak"), task("b"))[-1:] == [
        "b starts on oak"
    ]


def test_a_host_that_shrinks_keeps_its_tasks_and_serves_what_it_still_has():
    pool = Bench(host("oak", cpu=6, gpu=2), task("a", gpu=2))
    assert pool.send(host("oak", cpu=6, gpu=1), task("b", cpu=6), task("c", gpu=0.5)) == [
        "b starts on oak",
        "c waits: INSUFFICIENT_RESOURCES",
    ]
    assert pool.send(finish("a")) == ["a ends: FINISHED", "c starts on oak"]


def test_a_lost_hosts_task_starts_again_under_a_full_quota():
    pool = Bench(host("elm", cpu=3), host("oak", cpu=3), quota("lab", max={"cpu": 3}), task("a", cpu=3, group="lab"))
    assert pool.send(update("elm", state="down")) == ["a leaves elm: HOST_LOST", "a starts on oak"]
    assert pool.last("task.assigned")["attempt"] == 2


def test_an_adopted_task_is_charged_even_past_the_limits():
    pool = Bench(host("oak", cpu=3), quota("*", max={"cpu": 4}))
    assert pool.send(many(3, adopt, "old", on="oak", cpu=2), task("a"), task("b", group="lab"))[3:] == [
        "a waits: QUOTA_EXCEEDED",
        "b waits: INSUFFICIENT_RESOURCES",
    ]


def test_an_adopted_task_keeps_what_it_says_it_is_using():
    pool = Bench(host("oak", gpu=2, ports=[[70, 71]]))
    pool.send(adopt("old", on="oak", gpu=1, ports=1, using={"gpus": [0], "ports": [70]}), task("a", gpu=1, ports=1))
    assert [(event["gpus"], event["ports"]) for event in pool.of("task.assigned")] == [([0], [70]), ([1], [71])]


def test_nothing_is_adopted_on_a_lost_or_unknown_host():
    pool = Bench(host("oak", state="down"))
    assert pool.send(adopt("a", on="oak"), adopt("a", on="elm")) == ["rejected: INVALID", "rejected: UNKNOWN_ID"]


def test_a_sync_repeats_the_assignments_that_still_stand():
    pool = Bench(host("oak", cpu=3), many(3, task, "t", meta=["run"]))
    pool.send(finish("t1"), host("elm"), sync("oak", nonce=[7]), sync("elm", nonce="e"))
    oak, elm = pool.of("host.tasks")
    assert (oak["nonce"], elm["nonce"], elm["tasks"]) == ([7], "e", [])
    assert [(listed["id"], listed["meta"]) for listed in oak["tasks"]] == [("t0", ["run"]), ("t2", ["run"])]


def test_operators_messages_are_acknowledged_and_others_are_not():
    pool = Bench()
    acknowledged = [host("oak"), host("oak"), update("oak", taints=[]), quota("lab"), unquota("lab"), policy(spares=0)]
    pool.send(acknowledged, heartbeat("oak"), task("a"), update("elm", taints=[]), remove("oak"))
    assert [event["source"]["line"] for event in pool.of("message.applied")] == [1, 2, 3, 4, 5, 6, 10]


# Leases


def test_a_silent_host_is_lost_until_it_is_heard_from():
    pool = Bench(host("oak", lease=20), task("a"))
    assert pool.wait(19.9) == []
    assert pool.wait(20) == ["a leaves oak: HOST_LOST", "a waits: NO_MATCHING_HOST"]
    assert pool.send(heartbeat("oak"), at=90) == ["a starts on oak"]
    assert pool.wait(110)[0] == "a leaves oak: HOST_LOST"


def test_a_heartbeat_or_a_registration_renews_a_lease_even_at_the_last_moment():
    pool = Bench(host("oak", lease=20), task("a"))
    assert pool.send(heartbeat("oak"), at=20) == []
    assert pool.send(host("oak", lease=5), at=39) == []
    assert pool.send(host("oak"), at=44) == []
    assert pool.wait(1000) == []


@pytest.mark.parametrize("state", ["cordoned", "down"])
def test_a_heartbeat_does_not_undo_the_operators_state(state):
    pool = Bench(host("oak", lease=20, state=state), task("a"))
    assert pool.send(heartbeat("oak"), at=50) == []


def test_time_in_which_the_worker_was_absent_does_not_count():
    def run(now, **conditions):
        return transcript(as_dicts(engine.run_round([], now, Conditions(**conditions)).events))

    engine = Engine(Pool())
    engine.run_round([batch(host("oak", lease=20), task("a"))], 100.0)
    assert run(500.0, absent=395.0) == []
    assert run(514.0) == []
    assert engine.next_deadline() == 515
    assert run(515.0, place=False) == []
    assert run(515.001)[0] == "a leaves oak: HOST_LOST"
