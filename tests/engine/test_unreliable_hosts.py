"""Hosts that flap, fall silent, change executor or have bad GPUs."""

import pytest

from tests.engine.kit import Bench, adopt, heartbeat, host, job, many, part, remove, rule, sync, task, update


def takes_work_after(pool, id, back_at):
    """The host comes back and stays up. Returns for how long a task had to wait for it."""
    name, now = f"t{back_at}", back_at
    pool.send(heartbeat(id), task(name, duration=0.5), at=now)
    while not pool.of("task.assigned", name):
        pool.send(heartbeat(id), at=(now := now + 5))
    return pool.last("task.assigned", name)["time"] - back_at


def test_a_host_that_flaps_must_stay_up_for_longer_each_time():
    pool = Bench(host("oak", lease=10))
    assert [takes_work_after(pool, "oak", time) for time in (200, 400, 600, 800)] == [0, 20, 40, 80]


def test_lapses_long_ago_are_not_held_against_it():
    pool = Bench(host("oak", lease=10))
    assert [takes_work_after(pool, "oak", time) for time in (90_000, 180_000, 180_100, 180_200)] == [0, 0, 0, 20]


def test_nor_is_a_lapse_after_its_executor_left_cleanly():
    pool = Bench(host("oak", lease=10))
    for time in (100, 200, 300):
        pool.send(host("oak", lease=10), sync("oak", executor="e"), sync("oak", executor="e", leaving=True), at=time)
    assert pool.send(host("oak", lease=10), task("a"), at=400) == ["a starts on oak"]


def test_registering_again_does_not_end_probation():
    pool = Bench(host("oak", lease=10))
    pool.send(heartbeat("oak"), at=20)
    pool.send(heartbeat("oak"), at=40)
    assert pool.send(host("oak", cpu=2, lease=10, state="ready"), task("a")) == ["a waits: NO_MATCHING_HOST"]


def test_balance_does_not_wait_for_a_host_on_probation():
    pool = Bench(host("elm", cpu=9), host("oak", lease=10))
    pool.send(heartbeat("oak"), at=20)
    pool.send(heartbeat("oak"), many(3, task, "t", rules=[rule("balance", name="web")]), at=40)
    assert pool.by_host() == {"elm": 3}


@pytest.mark.parametrize("work", [task("a"), job("a", part("p"), restart="job")], ids=["task", "job"])
def test_displaced_work_keeps_off_a_silent_host_until_it_is_heard_from(work):
    pool = Bench(host("elm"), work)
    pool.send(host("oak", cpu=2, lease=30), at=0)
    pool.send(remove("elm"), task("new"), at=20)
    assert pool.running == {"new": "oak"}
    pool.send(heartbeat("oak"))
    assert pool.by_host() == {"oak": 2}


def test_a_bad_gpu_keeps_its_work_and_takes_no_more():
    pool = Bench(host("oak", gpu=3), adopt("old", on="oak", gpu=0.5, using={"gpus": [1]}))
    assert pool.send(update("oak", bad_gpus=[1]), task("two", gpu=2), task("half", gpu=0.5), task("all", gpu=3)) == [
        "two starts on oak",
        "half waits: INSUFFICIENT_RESOURCES",
        "all waits: NO_HOST_LARGE_ENOUGH",
    ]
    assert pool.last("task.assigned")["gpus"] == [0, 2]
    assert pool.send(host("oak", gpu=3, zone="a")) == []
    assert pool.send(update("oak", bad_gpus=[]))[0] == "half starts on oak"


@pytest.mark.parametrize(
    "using",
    [{"gpus": [2]}, {"numa": [1]}, {"ports": [79]}],
    ids=str,
)
def test_adoption_refuses_what_the_host_lacks(using):
    pool = Bench(host("oak", cpu=2, gpu=2, numa=[{"cpu": 2}], ports=[[80, 81]]))
    assert pool.send(adopt("a", on="oak", cpu=1, gpu=1, numa=1, ports=1, using=using)) == ["rejected: INVALID"]


def test_a_new_executor_ends_the_attempts_that_it_does_not_keep():
    pool = Bench(host("oak", cpu=2), sync("oak", executor="first"), task("kept"), task("gone"))
    assert pool.send(sync("oak", executor="first")) == []
    assert pool.send(sync("oak", executor="second", keeps={"kept": 1, "gone": 2})) == [
        "gone leaves oak: HOST_LOST",
        "gone starts on oak",
    ]
    assert [task["id"] for task in pool.last("host.tasks")["tasks"]] == ["kept"]


def test_an_executor_that_leaves_gives_back_what_it_never_started_at_no_cost():
    pool = Bench(host("oak"), sync("oak", executor="first"), task("a", max_attempts=1))
    assert pool.send(sync("oak", executor="earlier", leaving=True)) == []
    assert pool.send(sync("oak", executor="first", leaving=True)) == [
        "a leaves oak: HOST_LOST",
        "a waits: NO_MATCHING_HOST",
    ]
    assert pool.send(host("oak")) == ["a starts on oak"]
    assert pool.send(remove("oak"))[-1] == "a fails: HOST_LOST"


@pytest.mark.parametrize(
    ("bounds", "passing"),
    [
        ({"min": "12.5"}, {"12.10", "550.163.01"}),
        ({"min": 12.2}, {"12.4", "12.4.0", "550.163.01"}),
        ({"max": "12.4"}, {"12.4", "12.4.0", "6.10.7-generic"}),
        ({"min": 6.9, "max": 7}, {"6.10.7-generic"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_versions_are_compared_number_by_number(bounds, passing):
    values = "12.4", "12.4.0", "12.10", "550.163.01", "6.10.7-generic", "none"
    pool = Bench([host(v, labels={"driver": v}) for v in values], many(6, task, "t", require={"driver": bounds}))
    assert pool.by_host().keys() == passing
