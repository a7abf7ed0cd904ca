"""Quotas as ceilings, and limits on waiting."""

from collections import Counter

import pytest

from tests.engine.kit import (
    Bench,
    cancel,
    cancel_job,
    finish,
    host,
    job,
    many,
    part,
    policy,
    quota,
    remove,
    resize,
    task,
    unquota,
)

OAK = host("oak", cpu=50, memory="100G", disk="1T", network=1000)


def test_a_pool_that_never_had_a_quota_limits_nobody():
    assert len(Bench(OAK, many(50, task, "t", group="lab")).running) == 50


def test_the_limit_that_stops_a_task_is_named():
    pool = Bench(OAK, quota("lab", max={"cpu": 7}), many(2, task, "t", cpu=3, group="lab"))
    assert pool.send(task("third", cpu=3, group="lab")) == ["third waits: QUOTA_EXCEEDED"]
    limit = {"group": "lab", "resource": "cpu", "asked": 3, "used": 6, "limit": 7}
    assert pool.last("task.pending")["quota"] == [limit]
    assert pool.send(finish("t0")) == ["t0 ends: FINISHED", "third starts on oak"]


@pytest.mark.parametrize(
    ("resource", "limit", "more"), [("cpu", 5, 6), ("memory", "2G", "3G"), ("disk", "9G", "10G"), ("network", 80, 81)]
)
def test_a_groups_first_task_is_checked_like_any_other(resource, limit, more):
    pool = Bench(OAK, quota("lab", max={resource: limit}))
    assert pool.send(task("over", group="lab", **{resource: more}), task("just", group="lab", **{resource: limit})) == [
        "just starts on oak",
        "over waits: QUOTA_TOO_SMALL",
    ]


def test_all_the_limits_in_the_way_are_named_and_no_others():
    pool = Bench(OAK, quota("lab", max={"tasks": 1, "cpu": 40}), quota("lab/x", max={"memory": "5G"}))
    pool.send(many(2, task, "t", cpu=1, memory="3G", group="lab/x"))
    named = {(limit["group"], limit["resource"]) for limit in pool.last("task.pending", "t1")["quota"]}
    assert named == {("lab", "tasks"), ("lab/x", "memory")}


def test_a_higher_ceiling_starts_what_it_kept_waiting():
    pool = Bench(OAK, quota("lab", max={"cpu": 5}), task("a", cpu=8, group="lab"))
    assert pool.send(quota("lab", max={"cpu": 8})) == ["a starts on oak"]


def test_a_lower_ceiling_stops_only_new_work():
    pool = Bench(OAK, quota("lab", max={"cpu": 6}), many(3, task, "t", cpu=2, group="lab"))
    assert pool.send(quota("lab", max={"cpu": 3}), task("new", group="lab")) == ["new waits: QUOTA_EXCEEDED"]
    assert pool.send(finish("t0")) == ["t0 ends: FINISHED"]
    assert pool.send(finish("t1")) == ["t1 ends: FINISHED", "new starts on oak"]


def test_a_quota_deleted_and_set_in_one_round_is_in_force():
    pool = Bench(OAK, quota("lab", max={"tasks": 1}))
    pool.send(unquota("lab"), quota("lab", max={"tasks": 3}), many(5, task, "t", group="lab"))
    assert pool.waiting == {"t3": "QUOTA_EXCEEDED", "t4": "QUOTA_EXCEEDED"}


def test_a_new_quota_counts_what_runs_already():
    pool = Bench(OAK, task("old", cpu=5, group="lab/x"))
    assert pool.send(quota("lab", max={"cpu": 6}), many(2, task, "t", group="lab")) == [
        "t0 starts on oak",
        "t1 waits: QUOTA_EXCEEDED",
    ]


def test_from_the_first_quota_on_every_group_needs_one():
    pool = Bench(OAK, task("old", group="shop"), task("huge", cpu=99, group="shop"))
    assert pool.send(quota("lab"), task("a", group="lab/x/y"), task("b", group="shop")) == [
        "a starts on oak",
        "b waits: NO_QUOTA",
        "huge waits: NO_QUOTA",
    ]
    assert pool.send(quota("*")) == ["b starts on oak", "huge waits: NO_HOST_LARGE_ENOUGH"]


def test_deleting_the_last_quota_unlimits_nobody():
    pool = Bench(OAK, quota("lab", max={"cpu": 2}), task("a", cpu=3, group="lab"))
    assert pool.send(unquota("lab")) == ["a waits: NO_QUOTA"]
    assert pool.send(unquota("lab")) == ["rejected: UNKNOWN_ID"]


def test_each_top_level_group_has_its_own_copy_of_the_default():
    pool = Bench(OAK, quota("*", max={"cpu": 3}), quota("big", max={"cpu": 5}))
    pool.send([many(6, task, group, group=group) for group in ("lab", "shop/x", "big")])
    assert pool.by_group() == {"lab": 3, "shop/x": 3, "big": 5}


def test_a_subgroup_counts_against_its_ancestors_and_not_against_a_namesake():
    pool = Bench(OAK, quota("lab", max={"cpu": 4}), quota("labs"), task("a", cpu=3, group="lab/x/deep"))
    assert pool.send(task("b", cpu=2, group="lab/y"), task("c", cpu=9, group="labs")) == [
        "c starts on oak",
        "b waits: QUOTA_EXCEEDED",
    ]
    assert pool.send(finish("a")) == ["a ends: FINISHED", "b starts on oak"]


def test_fractions_add_up_exactly():
    pool = Bench(host("oak", cpu=0.7), quota("lab", max={"cpu": 0.7}), many(8, task, "t", cpu=0.1, group="lab"))
    assert pool.waiting == {"t7": "QUOTA_EXCEEDED"}


def test_a_generous_quota_is_not_blamed_for_what_no_host_has():
    pool = Bench(OAK, quota("lab", max={"gpu": 100}))
    assert pool.send(task("a", gpu=2, group="lab")) == ["a waits: NO_HOST_LARGE_ENOUGH"]


@pytest.mark.parametrize("field", ["max", "guaranteed"])
@pytest.mark.parametrize("key", ["nvidia.com/gpu", "gres/gpu", "gres/gpu[model=h100]", "gres/gpu:a100"])
def test_another_schedulers_name_for_gpus_is_refused_unless_hosts_list_it_or_list_no_gpus(field, key):
    misnamed = quota("lab", **{field: {key: 1}})
    pool = Bench(OAK)
    assert pool.send(misnamed) == []
    pool.send(host("elm", gpu=8))
    assert pool.send(misnamed) == ["rejected: INVALID"]
    pool.send(host("ash", resources={key.partition("[")[0]: 8}))
    assert pool.send(misnamed) == []


def test_a_job_is_charged_as_one():
    pool = Bench(OAK, quota("lab", max={"cpu": 7}), task("a", cpu=2, group="lab"))
    assert pool.send(job("wide", part("p", 8), group="lab"), job("six", part("p", 2, cpu=3), group="lab")) == [
        "wide waits: QUOTA_TOO_SMALL",
        "six waits: QUOTA_EXCEEDED",
    ]


@pytest.mark.parametrize(
    "ending",
    [
        [cancel_job("j")],
        [cancel("j/p/0"), finish("j/p/1")],
        [resize("j", name="p", count=0)],
        [remove("elm"), cancel_job("j")],
        [remove("elm"), host("elm", cpu=4, zone="e"), cancel_job("j")],
        [remove("elm")],
    ],
    ids=["cancel", "one by one", "resize", "cancel after a loss", "cancel in a restart", "loss"],
)
def test_no_ending_leaks_quota(ending):
    pool = Bench(OAK, host("elm", cpu=4, zone="e"), quota("lab", max={"cpu": 4}))
    pool.send(job("j", part("p", 2, cpu=2, require={"zone": "e"}), group="lab", restart="job"))
    assert pool.send(task("all", cpu=4, group="lab", require={"host": "oak"})) == ["all waits: QUOTA_EXCEEDED"]
    assert "all starts on oak" in pool.send(ending)


def test_a_group_may_have_only_so_many_tasks_waiting():
    pool = Bench(quota("*"), quota("lab", max_waiting=3), many(2, task, "t", group="lab/x"))
    assert pool.send(job("pair", part("p", 2), group="lab"), many(2, task, "u", group="lab/y"), task("other")) == [
        "rejected: QUEUE_FULL",
        "rejected: QUEUE_FULL",
        "u0 waits: NO_MATCHING_HOST",
        "other waits: NO_MATCHING_HOST",
    ]
    assert pool.send(cancel("t0"), task("u1", group="lab")) == ["t0 ends: CANCELLED", "u1 waits: NO_MATCHING_HOST"]


def waiting_by_group(pool):
    return Counter(task.group.path for task in pool.pool.waiting.values())


def flood(*groups):
    return [many(100, task, f"{group}-".replace("/", "-"), group=group) for group in groups]


def test_a_full_pool_refuses_only_groups_that_have_their_part_and_all_at_twice_the_limit():
    pool = Bench(policy(max_waiting=24))
    pool.send(flood("a", "b", "c", "d", "e"))
    assert waiting_by_group(pool) == {"a": 24, "b": 12, "c": 8, "d": 4}


def test_a_groups_part_of_the_queue_is_divided_among_its_subgroups_and_its_own_tasks():
    pool = Bench(policy(max_waiting=24))
    pool.send(flood("lab/x"), task("site", group="web"), flood("lab/y", "lab"))
    assert waiting_by_group(pool) == {"lab/x": 24, "web": 1, "lab/y": 6, "lab": 4}


@pytest.mark.parametrize(("team", "neighbour", "its_part"), [("lab", "web", 12), ("lab/x", "lab/y", 6)])
def test_new_subgroups_take_no_room_in_the_queue_from_a_groups_neighbours(team, neighbour, its_part):
    pool = Bench(policy(max_waiting=24))
    pool.send(flood(*(f"{team}/{index}" for index in range(12))), flood(neighbour))
    assert waiting_by_group(pool)[neighbour] == its_part


def test_a_flood_into_a_full_queue_is_refused_and_what_follows_it_is_still_read():
    pool = Bench(policy(max_waiting=40), many(40, task, "old", group="a"))
    told = pool.send(many(40, task, "more", group="a"), [cancel(f"old{n}") for n in range(40)], task("t", group="a"))
    assert (told.count("rejected: QUEUE_FULL"), list(pool.waiting)) == (40, ["t"])


def test_a_group_may_have_one_task_waiting_however_small_its_part():
    pool = Bench(policy(max_waiting=2), task("a", group="a"), task("b", group="b"))
    assert pool.send(many(2, task, "c", group="c")) == ["rejected: QUEUE_FULL", "c0 waits: NO_MATCHING_HOST"]


def test_a_job_and_its_growth_count_against_the_pools_queue():
    pool = Bench(policy(max_waiting=2), job("j", part("p", 2)))
    assert pool.send(task("a"), resize("j", name="p", count=3)) == ["rejected: QUEUE_FULL"] * 2
