"""Which hosts are wanted, who may use them, and when they go back. A host comes only if its template has `boot`."""

from collections import Counter

import pytest

from tests.engine.kit import (
    Bench,
    by,
    cancel,
    finish,
    host,
    job,
    machine_stopped,
    many,
    part,
    policy,
    quota,
    remove,
    rule,
    started,
    stopped,
    task,
    template,
    tenant,
    unavailable,
    untemplate,
    update,
)

HOUR = 3_600


def opened(*messages):
    """Hosts are wanted once in each second, so the first are at 1."""
    pool = Bench(*messages)
    pool.wait(1)
    return pool


def wanted(pool):
    return Counter(event["template"] for event in pool.of("host.wanted"))


def latest(pool):
    return pool.last("host.wanted")["id"]


def given_back(pool):
    return [(event["time"], event["reason"]) for event in pool.of("host.unwanted")]


# What is wanted


def test_a_host_is_wanted_once_gets_work_when_it_registers_and_goes_back_when_it_has_been_idle():
    pool = opened(template("m", cpu=4, idle=30, meta={"size": "m4"}))
    pool.send(task("a", cpu=2))
    assert pool.send(task("b", cpu=2), at=10) == ["b waits: NO_MATCHING_HOST"]
    assert (wanted(pool), pool.last("host.wanted")["meta"]) == ({"m": 1}, {"size": "m4"})
    id = latest(pool)
    assert pool.send(host(id, cpu=4), at=20) == [f"a starts on {id}", f"b starts on {id}"]
    pool.send(finish("a"), finish("b"), at=100)
    assert pool.wait(HOUR) == ["a host of m is unwanted: IDLE"]
    assert given_back(pool) == [(130, "IDLE")]
    assert pool.last("host.unwanted")["meta"] == {"size": "m4"} and not pool.pool.hosts.by_id


def test_a_host_has_its_own_resources_and_its_templates_labels_taints_and_cost():
    pool = opened(template("m", cpu=4, zone="a", taints=["spot"], cost=7, min=1))
    pool.send(host(latest(pool), cpu=6, zone="wrong", rack="r1", cost=1))
    came = pool.pool.hosts.by_id[latest(pool)]
    assert (came.machine.resources, came.machine.cost, came.taints) == ((("cpu", 6_000),), 7_000, ("spot",))
    assert dict(came.machine.labels) == {"zone": "a", "rack": "r1"}


def test_the_cheapest_mix_is_wanted():
    kinds = template("small", cpu=2, cost=3), template("large", cpu=8, cost=8), template("gpu", cpu=8, gpu=1, cost=20)
    pool = opened(kinds, many(17, task, "t"), task("train", cpu=1, gpu=1))
    pool.wait(10)
    assert wanted(pool) == {"gpu": 1, "large": 1, "small": 1}


def test_nothing_is_wanted_for_work_that_a_new_host_would_not_let_start():
    pool = opened(host("own", cpu=2), template("m", cpu=8), quota("*"), quota("capped", max={"cpu": 1}))
    pool.send(task("first", group="capped"), task("grid/0", array={"size": 3, "at_once": 1}))
    pool.send(many(9, task, "over", group="capped"), task("next", after=["first"]), task("giant", cpu=9))
    pool.send([task(f"grid/{index}", array={"size": 3, "at_once": 1}) for index in (1, 2)])
    pool.wait(HOUR)
    assert not wanted(pool)


def test_a_raised_quota_rents_for_what_it_now_allows():
    pool = opened(template("m", cpu=4, boot=10), quota("g", max={"cpu": 4}), many(50, task, "t", group="g"))
    pool.send(quota("g", max={"cpu": 12}), at=100)
    pool.wait(HOUR)
    assert (wanted(pool), len(pool.running)) == ({"m": 3}, 12)


def test_a_gang_gets_all_of_its_hosts_or_none_and_keeps_the_first_until_the_last_has_come():
    gang = job("j", part("rank", 3, cpu=4))
    assert not wanted(opened(template("m", cpu=4, max=2), gang))
    pool = opened(template("m", cpu=4, max=3, idle=0), gang)
    first, *others = (event["id"] for event in pool.of("host.wanted"))
    pool.send(host(first, cpu=4))
    pool.send(task("small"), at=100)
    assert not pool.running and not given_back(pool)
    assert "j is placed" in pool.send([host(id, cpu=4) for id in others], at=200)


def test_a_gang_gets_hosts_that_its_rules_allow():
    kinds = [template(zone, cpu=8, zone=zone, cost=cost, boot=5) for zone, cost in (("a", 1), ("b", 2), ("c", 3))]
    pool = opened(kinds, job("db", part("copy", 2, rules=[rule("diversity", "zone")])))
    pool.wait(60)
    assert (wanted(pool), len(pool.running)) == ({"a": 1, "b": 1}, 2)


def test_what_can_be_rented_is_left_for_a_guarantee_and_then_rented_for_its_owner():
    pool = opened(template("m", cpu=4, max=3, boot=10), quota("*"), quota("owner", guaranteed={"cpu": 4}))
    pool.send(many(20, task, "t", group="other"))
    pool.send(many(4, task, "own", group="owner"), at=100)
    pool.wait(200)
    assert pool.by_group() == {"other": 8, "owner": 4}


def test_a_host_is_rented_for_a_new_resource_beside_room_that_is_kept_for_guarantees():
    """The host on trial gives the pool a column that it did not have when the room was chosen."""
    owners = quota("lab", guaranteed={"cpu": 6}), quota("web", guaranteed={"cpu": 2})
    pool = opened(many(2, host, "h", cpu=4), owners, template("m", cpu=4, dongles=1, boot=10))
    pool.send(job("j", part("plain"), part("keyed", dongles=1), group="lab"))
    assert "j is placed" in pool.wait(60)


def test_a_host_is_rented_for_part_of_a_gang_once_an_owned_host_has_room_for_the_rest():
    pool = opened(host("oak", cpu=8), template("m", cpu=2, seats=1, boot=10), task("old", cpu=8))
    pool.send(job("j", part("large", cpu=8), part("seated", seats=1)))
    pool.wait(10)
    assert not wanted(pool)
    pool.send(finish("old"))
    assert "j is placed" in pool.wait(60)


def test_wide_work_gets_a_hold_and_starts_when_no_more_can_be_rented():
    pool = opened(policy(hold_after=5), template("m", cpu=4, max=1, boot=10))
    for second in range(0, 400, 10):
        wide = [task("wide", cpu=4, time_limit=50, duration=50)] if second == 50 else []
        pool.send(task(f"t{second}", time_limit=25, duration=25), wide, at=second)
    assert started(pool, "wide") < 100 and wanted(pool) == {"m": 1}


def test_a_tenants_work_rents_a_host_within_its_quota():
    pool = opened(template("m", cpu=2, boot=10), tenant("ml"), quota("ml", max={"cpu": 4}))
    pool.send(by("ml", many(9, task, "t")))
    pool.wait(100)
    assert (wanted(pool), len(pool.running)) == ({"m": 2}, 4)
    assert pool.send(by("ml", template("mine", cpu=99))) == ["rejected: WRONG_TOPIC"]


# Who uses them


def test_owned_hosts_are_used_first_and_stay():
    pool = opened(host("own", cpu=1), template("m", cpu=4, boot=10), task("a", duration=50), task("b", duration=500))
    assert "c starts on own" in pool.send(task("c"), at=100)
    pool.wait(HOUR)
    assert list(pool.pool.hosts.by_id) == ["own"]


def test_small_work_does_not_keep_a_large_host_alive():
    kinds = template("large", cpu=64, cost=32, boot=10, idle=0), template("small", cpu=1, cost=1, boot=10)
    pool = opened(kinds, task("big", cpu=60, duration=100))
    pool.send(task("little"), at=50)
    pool.wait(HOUR)
    assert pool.running["little"].startswith("small") and given_back(pool) == [(111, "IDLE")]


@pytest.mark.parametrize("others", [[], [template("too-small", cpu=0.5)]])
def test_work_joins_a_host_that_was_left_to_empty_once_nothing_cheaper_can_be_had(others):
    large = template("large", cpu=64, cost=32, boot=10, max=1)
    pool = opened(large, template("small", cpu=1), others, task("big", cpu=60))
    pool.send(task("little"), at=50)
    pool.send(unavailable(latest(pool)), at=60)
    assert pool.running["little"] == pool.running["big"]


# When they go back


def test_unless_its_template_says_a_cheap_empty_host_stays_longer_than_a_dear_one():
    templates = template("cheap", cost=1, boot=200), template("dear", cpu=2, cost=3, boot=300)
    pool = opened(*templates, task("a", duration=1_100), task("b", cpu=2, duration=1_000))
    pool.wait(HOUR)
    assert [(event["template"], event["time"]) for event in pool.of("host.unwanted")] == [
        ("dear", 1_301 + 300 * 2 / 3),
        ("cheap", 1_301 + 200 * 2),
    ]


def test_a_host_stays_while_something_is_stopping_there():
    pool = opened(template("m", boot=10, idle=0), task("t", grace=600))
    pool.send(cancel("t"), at=100)
    pool.send(stopped("t"), at=300)
    assert given_back(pool) == [(300, "IDLE")]


def test_a_deleted_templates_hosts_finish_their_work_take_no_more_and_go():
    pool = opened(template("m", cpu=2, boot=10, min=1), task("a", duration=100))
    pool.send(task("wide", cpu=2), at=50)
    pool.send(untemplate("m"), task("b"), at=55)
    pool.wait(HOUR)
    assert given_back(pool) == [(55, "SURPLUS"), (110, "SURPLUS")] and set(pool.waiting) == {"wide", "b"}


def test_a_drained_host_is_replaced_for_the_work_that_must_move():
    pool = opened(template("m", cpu=2, boot=10), task("t", preemptible=True, grace=0))
    pool.send(update(latest(pool), state="draining"), at=50)
    pool.wait(100)
    assert pool.running["t"] == latest(pool) and given_back(pool) == [(60, "UNUSABLE")]


@pytest.mark.parametrize("reason", ["LOST", "REMOVED"])
def test_a_host_that_vanishes_is_replaced_only_if_its_work_needs_it(reason):
    pool = opened(template("spot"), task("t", max_attempts=2))
    for _ in range(2):
        id = latest(pool)
        pool.send(host(id, lease=10))
        pool.send(remove(id)) if reason == "REMOVED" else pool.wait(pool.pool.time + 60)
        pool.wait(pool.pool.time + 5)
    assert wanted(pool) == {"spot": 2} and [each for _, each in given_back(pool)] == [reason] * 2


# Failures


def test_after_a_failure_another_template_is_tried_at_once():
    pool = opened(template("cheap", cost=1), template("dear", cost=2), task("t"))
    said = pool.send(unavailable(latest(pool)))
    assert said == ["a host of cheap is unwanted: UNAVAILABLE", "a host of dear is wanted"]


def test_a_template_that_keeps_failing_is_tried_after_growing_pauses():
    pool = opened(template("m", boot_timeout=10), task("t"))
    pool.wait(300)
    assert [event["time"] for event in pool.of("host.wanted")] == [1, 41, 111, 241]
    assert {reason for _, reason in given_back(pool)} == {"BOOT_TIMEOUT"}


def test_unavailable_is_ignored_once_the_host_has_registered_and_refused_for_other_hosts():
    pool = opened(host("own", cpu=0.5), template("m", boot=1), task("t"))
    assert pool.send(unavailable(latest(pool)), at=10)[-1].startswith("t starts")
    assert (
        pool.send(unavailable("own"), machine_stopped("own"), machine_stopped(latest(pool)))
        == ["rejected: UNKNOWN_ID"] * 3
    )


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_machine_that_comes_after_it_was_given_up_gets_no_work_and_is_unwanted_again(is_forgotten, monkeypatch):
    monkeypatch.setattr("allotd.messages.limits.STOPPED_HOSTS", 0 if is_forgotten else 9)
    pool = opened(template("m", boot_timeout=10, meta="east"), task("t"))
    id = latest(pool)
    pool.send(machine_stopped(id, unwanted_at=11), untemplate("m"), at=20)
    assert pool.send(host(id)) == ["a host of m is unwanted: LATE", "rejected: FORBIDDEN"]
    assert pool.last("host.unwanted").get("meta") == (None if is_forgotten else "east")
    assert pool.send(host(id)) == ["rejected: FORBIDDEN"]

    pool.send(machine_stopped(id, unwanted_at=11))
    assert id in pool.pool.rentals.unstopped
    pool.send(machine_stopped(id))
    assert not pool.pool.rentals.unstopped


def test_hosts_with_less_memory_than_promised_are_not_rented_again_for_work_that_needs_it_all():
    kinds = template("m", cpu=1, memory="8Gi", cost=1), template("big", cpu=1, memory="16Gi", cost=2)
    pool = opened(kinds, task("t", memory="8Gi"))
    pool.send(host(latest(pool), cpu=1, memory="7.5Gi"))
    pool.wait(10)
    pool.send(host(latest(pool), cpu=1, memory="15Gi"))
    pool.wait(24 * HOUR)
    assert wanted(pool) == {"m": 1, "big": 1} and "t" in pool.running


def test_hosts_on_which_work_cannot_start_for_any_other_cause_are_rented_ever_more_rarely():
    pool = opened(template("m", idle=0, boot_timeout=HOUR), task("t"))
    for minute in range(1, 600):
        pool.send([host(id, taints=["broken"]) for id in pool.pool.rentals.booting], at=60 * minute)
    assert 2 < wanted(pool)["m"] < 15


# Cost


def test_a_pool_without_templates_never_looks_at_renting(monkeypatch):
    monkeypatch.setattr("allotd.engine.rent.catalog.Catalog.__init__", None)
    monkeypatch.setattr("allotd.engine.rent.parking.Parking.worth_a_look", None)
    monkeypatch.setattr("allotd.engine.reserve.enforce.set_aside.SetAside.choose", None)
    pool = opened(host("own"), many(3, task, "t", duration=5))
    pool.wait(100)
    assert len(pool.of("task.released")) == 3


@pytest.mark.parametrize(
    "limit", [quota("*", max={"cpu": 1.5}), template("m", cpu=1.5, max=3, boot=1)], ids=["ceiling", "max"]
)
def test_a_finish_does_not_make_the_planner_look_at_every_line_again(limit, monkeypatch):
    groups = "abc"
    tasks = [task(f"{group}{n}", group=group, cpu=1 + n / 1_000) for n in range(100) for group in groups]
    pool = opened(template("m", cpu=1.5, boot=1), template("tiny", cpu=0.1), limit, tasks)
    pool.wait(10)
    looks = []
    monkeypatch.setattr("allotd.engine.rent.planner.Planner._wish", lambda _, line, *__: looks.append(line))
    pool.send(finish(next(iter(pool.running))))
    pool.wait(3)
    assert len(pool.running) == 3 and len(looks) < 10


def test_work_that_nothing_can_be_rented_for_costs_no_steps_while_nothing_changes():
    def steps_of_quiet_rounds(lines):
        pool = opened(template("m", max=1, boot=1), [task(f"t{n}", cpu=1, priority=-n) for n in range(lines)])
        pool.wait(30)
        before = pool.engine.steps_spent
        for _ in range(10):
            pool.send(cancel("unknown"))
        return pool.engine.steps_spent - before

    assert steps_of_quiet_rounds(300) == steps_of_quiet_rounds(3)
