"""Drains and planned maintenance, and jobs that shrink."""

from collections import Counter

import pytest

from tests.engine.kit import Bench, adopt, finish, host, job, many, part, policy, quota, resize, rule, task, update

DRAIN = update("old", state="draining")


def on_old(*work):
    pool = Bench(host("old", cpu=40), work)
    pool.send(host("new", cpu=40), at=0)
    return pool


def moves(pool):
    return dict(Counter(event["time"] for event in pool.of("task.evicted")))


def test_work_with_a_limit_is_left_to_finish_unless_it_is_preemptible():
    pool = on_old(task("batch", time_limit=900), task("guest", time_limit=900, preemptible=True), task("service"))
    pool.send(DRAIN)
    assert pool.running == {"batch": "old", "guest": "new", "service": "new"}


@pytest.mark.parametrize(("count", "at_a_time"), [(3, 1), (19, 1), (20, 2)])
def test_a_job_moves_a_tenth_at_a_time_with_a_gap_after_each_grace(count, at_a_time):
    pool = on_old(job("j", part("p", count), grace=5))
    pool.send(DRAIN, at=100)
    pool.wait(10_000)
    assert moves(pool) == {100 + 35 * turn: at_a_time for turn in range(count // at_a_time)}
    assert pool.by_host() == {"new": count}


def test_so_do_the_members_of_a_named_rule_at_the_policys_gap():
    pool = on_old(policy(move_gap=100), many(3, task, "db", rules=[rule("diversity", name="db", soft=True)]))
    pool.send(DRAIN, at=100)
    pool.wait(10_000)
    assert moves(pool) == {100: 1, 210: 1, 320: 1}


def test_unrelated_tasks_and_a_gang_move_at_once():
    pool = on_old(many(3, task, "t"), job("j", part("p", 4), restart="job"))
    pool.send(DRAIN, at=100)
    assert moves(pool) == {100: 7}


def test_a_drain_that_is_called_off_moves_no_more():
    pool = on_old(job("j", part("p", 3)))
    pool.send(DRAIN)
    pool.send(update("old", state="ready"))
    assert (pool.wait(10_000), pool.by_host()) == ([], {"old": 2, "new": 1})


def test_a_task_that_must_move_goes_before_waiting_work():
    hosts = host("old"), host("new"), quota("web", tier=1), quota("lab")
    pool = Bench(
        hosts, adopt("service", on="old", group="web"), adopt("a", on="new", group="lab"), task("b", group="lab")
    )
    pool.send(DRAIN)
    assert pool.send(finish("a"))[1:3] == ["service leaves old: HOST_DRAINING", "service starts on new"]


def test_and_may_preempt():
    pool = Bench(
        host("old"), host("new"), adopt("service", on="old", priority=1), adopt("low", on="new", preemptible=True)
    )
    pool.send(DRAIN)
    assert pool.running == {"service": "new"}


def test_and_gets_a_hold_in_a_busy_pool():
    pool = Bench(policy(hold_after=60), host("old", cpu=4), host("new", cpu=4), adopt("service", on="old", cpu=4))
    pool.send(adopt("first", on="new", duration=50, time_limit=50, group="lab"), DRAIN)
    for time in range(20, 1_000, 20):
        pool.send(task(f"s{time}", group="lab", duration=50, time_limit=50), at=time)
    assert pool.running["service"] == "new"


def test_until_its_maintenance_a_host_takes_what_ends_in_time():
    pool = Bench(host("old", cpu=9), DRAIN | {"down_at": 1_000})
    asks = task("short", time_limit=900), task("guest", time_limit=900, preemptible=True), task("long", time_limit=901)
    assert pool.send(asks, task("endless"), at=100) == [
        "short starts on old",
        "guest starts on old",
        "long waits: NO_MATCHING_HOST",
        "endless waits: NO_MATCHING_HOST",
    ]
    assert pool.wait(999) == []


def test_what_would_not_end_in_time_moves_and_then_the_host_is_down():
    pool = on_old(
        task("short", time_limit=1_000, duration=400),
        task("long", time_limit=5_000),
        task("stuck", require={"host": "old"}),
    )
    assert pool.send(DRAIN | {"down_at": 1_000}) == ["long leaves old: HOST_DRAINING", "long starts on new"]
    assert pool.wait(1_000) == ["short ends: FINISHED", "stuck leaves old: HOST_LOST", "stuck waits: NO_MATCHING_HOST"]


def test_a_later_state_cancels_the_plan():
    pool = Bench(host("old"), adopt("a", on="old"), DRAIN | {"down_at": 1_000})
    pool.send(update("old", state="cordoned"))
    assert (pool.wait(2_000), pool.running) == ([], {"a": "old"})


def test_work_is_told_when_it_could_no_longer_end_in_time():
    pool = Bench(host("old"), DRAIN | {"down_at": 1_000}, task("a", time_limit=990), task("b", time_limit=600))
    assert pool.waiting == {"b": "INSUFFICIENT_RESOURCES"}
    assert pool.send(quota("default"), at=500) == ["b waits: NO_MATCHING_HOST"]


@pytest.mark.parametrize("kind", ["quorum", "balance"])
def test_a_job_that_shrinks_moves_as_few_as_mend_its_rule(kind):
    hosts = [host(zone, cpu=9, zone=zone) for zone in "abc"]
    pool = Bench(hosts, job("j", part("p", 7, rules=[rule(kind, "zone")])))
    lost = pool.running["j/p/2"]
    pool.send(update(lost, state="down"))
    pool.send(update(lost, state="ready"))
    before = len(pool.of("task.evicted"))
    crowded = 3 - len({pool.running[f"j/p/{index}"] for index in range(3)})
    pool.send(resize("j", name="p", count=3))
    pool.wait(1_000)
    assert pool.by_host() == dict.fromkeys("abc", 1)
    assert [event["reason"] for event in pool.of("task.evicted")[before:]] == ["JOB_RESTART"] * crowded != []
