"""Who is evicted for whom, and the faults that preemption is prone to."""

from collections import Counter

import pytest

from tests.engine.kit import Bench, adopt, finish, host, job, many, part, policy, quota, rule, task

GUEST = {"group": "guest", "preemptible": True}


def evicted(pool):
    return [event["id"] for event in pool.of("task.evicted")]


def test_the_victim_is_the_lowest_priority_and_then_the_latest_started():
    pool = Bench(host("oak", cpu=3), task("old", preemptible=True))
    pool.send(task("young", preemptible=True))
    pool.send(task("dear", preemptible=True, priority=1))
    assert pool.send(task("boss", priority=2)) == [
        "young leaves oak: PREEMPTED by boss",
        "boss starts on oak",
        "young waits: INSUFFICIENT_RESOURCES",
    ]


def test_only_preemptible_work_of_lower_priority_in_the_same_group_gives_way():
    pool = Bench(host("oak", cpu=3), task("firm"), task("peer", preemptible=True, priority=5), task("x", **GUEST))
    assert pool.send(task("boss", priority=5)) == ["boss waits: INSUFFICIENT_RESOURCES"]


def test_one_victim_is_taken_where_one_will_do():
    pool = Bench(host("elm", cpu=10), task("large", cpu=10, preemptible=True))
    pool.send(host("oak", cpu=10), many(10, task, "small", preemptible=True))
    pool.send(task("boss", cpu=10, priority=1))
    assert evicted(pool) == ["large"]


def test_a_small_victim_is_spared_if_a_large_one_must_go_anyway():
    pool = Bench(
        host("oak", cpu=6), task("large", cpu=5, preemptible=True), task("small", preemptible=True, priority=-1)
    )
    pool.send(task("boss", cpu=4, priority=1))
    assert evicted(pool) == ["large"]


def test_nobody_is_evicted_for_work_that_still_would_not_start():
    apart = [rule("diversity", name="db")]
    pool = Bench(host("oak", cpu=5), task("firm", cpu=2, rules=apart), many(3, task, "t", preemptible=True))
    pool.send(task("wide", cpu=4, priority=1), task("twin", priority=1, rules=apart))
    assert (evicted(pool), pool.waiting.keys()) == ([], {"wide", "twin"})


def test_preemption_makes_room_under_a_ceiling():
    pool = Bench(host("oak", cpu=30), quota("lab", max={"cpu": 5}), many(5, task, "t", group="lab", preemptible=True))
    pool.send(task("boss", cpu=2, group="lab", priority=1))
    assert (sorted(evicted(pool)), pool.waiting["t4"]) == (["t3", "t4"], "QUOTA_EXCEEDED")


def test_and_under_a_rule():
    apart = [rule("diversity", name="db")]
    pool = Bench(host("oak", cpu=30), task("rival", rules=apart, preemptible=True), task("other", preemptible=True))
    pool.send(task("boss", priority=1, rules=apart))
    assert evicted(pool) == ["rival"]


def test_work_is_tried_against_a_victim_that_started_in_the_round_that_freed_it_of_a_rule():
    web = [rule("balance", name="web")]
    pool = Bench(host("oak", cpu=2), host("elm", cpu=0.5), adopt("first", on="oak", rules=web))
    assert pool.send(task("boss", priority=2, rules=web)) == ["boss waits: RULES_UNSATISFIED"]
    pool.send(task("low", priority=1, preemptible=True), task("tiny", cpu=0.5, rules=web))
    assert pool.running == {"first": "oak", "tiny": "elm", "boss": "oak"}


def test_a_job_of_unlike_tasks_takes_no_needless_victim_under_a_ceiling_on_a_label():
    hosts = host("oak", cpu=3, gpu=1, zone="a"), host("elm", cpu=5, zone="a"), host("ash", cpu=2, zone="b")
    low = {"group": "lab", "preemptible": True}
    running = adopt("large", on="elm", cpu=5, **low), adopt("small", on="oak", cpu=0.5, gpu=1, **low)
    pool = Bench(hosts, quota("lab", max={"cpu[zone=a]": 8}), running)
    pool.send(job("boss", part("p", cpu=0.5, gpu=1), part("q", 2, cpu=2), group="lab", priority=1))
    assert ("boss" in pool.waiting, evicted(pool)) == (False, ["small"])


def test_victims_are_taken_from_one_device():
    pool = Bench(host("oak", gpu=2))
    pool.send([adopt(f"t{n}", on="oak", gpu=0.5, preemptible=True, using={"gpus": [n % 2]}) for n in range(4)])
    pool.send(task("boss", gpu=1, priority=1))
    assert sorted(evicted(pool)) == ["t1", "t3"]


def test_and_from_one_numa_cell():
    pool = Bench(host("oak", cpu=4, numa=[{"cpu": 2}, {"cpu": 2}]))
    pool.send([adopt(f"t{n}", on="oak", numa=1, preemptible=True, using={"numa": [n % 2]}) for n in range(4)])
    pool.send(task("boss", cpu=2, numa=1, priority=1))
    assert sorted(evicted(pool)) == ["t1", "t3"]


def test_a_job_is_evicted_whole_and_comes_back_whole():
    pool = Bench(many(3, host, "h"), job("low", part("p", 3), preemptible=True))
    assert pool.send(task("boss", priority=1))[3:] == ["boss starts on h0", "low waits: INSUFFICIENT_RESOURCES"]
    assert pool.send(finish("boss"))[-1] == "low is placed"


def test_a_job_evicts_just_enough_for_all_of_its_tasks():
    pool = Bench(many(20, host, "h", cpu=2), many(40, task, "t", preemptible=True))
    pool.send(job("boss", part("p", 12, cpu=2), priority=1))
    assert (len(evicted(pool)), len(pool.running)) == (24, 28)


def test_a_victim_out_of_attempts_fails_with_the_evictions_reason():
    pool = Bench(host("oak"), task("low", preemptible=True, max_attempts=1))
    assert pool.send(task("boss", priority=1))[1:] == ["low fails: PREEMPTED", "boss starts on oak"]


def test_a_victim_does_not_get_back_in_ahead_of_its_preemptor():
    pool = Bench(host("oak", cpu=4), quota("guest", tier=-1), quota("lab", guaranteed={"cpu": 3}))
    pool.send(many(4, task, "g", preemptible=True, group="guest"))
    pool.send(task("owner", cpu=3, group="lab", preemptible=True))
    assert (len(evicted(pool)), pool.running.keys()) == (3, {"g0", "owner"})
    assert pool.wait(10_000) == []


def test_a_guarantee_is_lent_and_reclaimed_but_no_more_than_it():
    pool = Bench(host("oak", cpu=8), quota("guest"), quota("lab", guaranteed={"cpu": 3}), many(8, task, "g", **GUEST))
    pool.send(many(5, task, "t", group="lab"))
    assert pool.by_group() == {"guest": 5, "lab": 3}
    assert [(event["reason"], event["by"]) for event in pool.of("task.evicted")] == [
        ("RECLAIMED", id) for id in ("t0", "t1", "t2")
    ]


@pytest.mark.parametrize(("preemptible", "victims"), [(("x", "y"), ["x", "y"]), (("x",), [])])
def test_work_may_take_kept_room_if_preempting_brings_it_within_its_guarantee(preemptible, victims):
    quotas = [quota(group, guaranteed={"cpu": 6}) for group in ("lab", "shop")]
    low = [adopt(id, "h0", cpu=2, group="lab", preemptible=id in preemptible) for id in "xy"]
    pool = Bench(quotas, host("big", cpu=6), many(3, host, "h", cpu=4), low)
    pool.send(task("boss", cpu=5, group="lab", priority=1))
    assert sorted(evicted(pool)) == victims
    assert ("boss" in pool.running) == bool(victims)


def test_two_reclaimers_do_not_count_the_same_room():
    floors = [quota("guest"), quota("lab", guaranteed={"cpu": 3}), quota("shop", guaranteed={"cpu": 3})]
    pool = Bench(host("oak", cpu=8), floors, many(2, task, "g", cpu=4, **GUEST))
    pool.send(task("a", cpu=3, group="lab"), task("b", cpu=3, group="shop"))
    assert pool.running.keys() == {"a", "b"}


def test_no_group_is_taken_below_its_own_guarantee():
    floors = [quota("guest", guaranteed={"cpu": 4}), quota("lab", guaranteed={"cpu": 4})]
    pool = Bench(host("oak", cpu=6), floors, many(6, task, "g", **GUEST))
    assert pool.send(task("three", cpu=3, group="lab")) == ["three waits: INSUFFICIENT_RESOURCES"]
    pool.send(task("two", cpu=2, group="lab"))
    assert pool.by_group() == {"guest": 4, "lab": 1}


def test_a_borrower_of_cpu_is_not_sheltered_by_memory_that_it_does_not_use():
    floors = [quota(group, guaranteed={"cpu": 3, "memory": "12G"}) for group in ("guest", "lab")]
    pool = Bench(host("oak", cpu=6, memory="24G"), floors, many(6, task, "g", cpu=1, memory="1G", **GUEST))
    pool.send(many(5, task, "t", cpu=1, memory="1G", group="lab"))
    assert pool.by_group() == {"guest": 3, "lab": 3}


def test_but_it_keeps_that_memory_from_those_who_lack_memory():
    floors = [quota("guest", guaranteed={"cpu": 1, "memory": "8G"}), quota("lab", guaranteed={"memory": "8G"})]
    pool = Bench(host("oak", cpu=6, memory="8G"), floors, many(6, task, "g", cpu=1, memory="1G", **GUEST))
    assert pool.send(task("a", memory="3G", group="lab")) == ["a waits: INSUFFICIENT_RESOURCES"]


def test_what_a_guarantee_lets_go_is_not_spent_on_a_victim_that_does_not_help():
    floors = [quota("guest", guaranteed={"cpu": 2}), quota("lab", guaranteed={"cpu": 3})]
    pool = Bench(host("oak", cpu=5), floors, task("three", cpu=3, **GUEST))
    pool.send(task("two", cpu=2, **GUEST))
    pool.send(task("owner", cpu=3, group="lab"))
    assert evicted(pool) == ["three"]


def test_two_owners_of_an_overpromised_pool_do_not_evict_each_other_in_turn():
    floors = [quota("lab", guaranteed={"cpu": 5}), quota("shop", guaranteed={"cpu": 5})]
    pool = Bench(host("oak", cpu=6), floors, task("a", cpu=4, group="lab", preemptible=True))
    pool.send(task("b", cpu=4, group="shop", preemptible=True))
    pool.wait(10_000)
    assert (evicted(pool), pool.running.keys()) == ([], {"a"})


# Which victims


def reclaimed(*running, cpu=1, hosts=(("oak", 4),)):
    pool = Bench([host(id, cpu=size) for id, size in hosts], quota("*"))
    for work in running:
        pool.send(work)
    pool.send(quota("lab", guaranteed={"cpu": cpu}), task("owner", cpu=cpu, group="lab", require={"host": "oak"}))
    assert "owner" in pool.running
    return evicted(pool)


def test_a_gang_is_not_evicted_where_one_small_task_would_do():
    gang = job("wide", part("p", 3), **GUEST)
    assert reclaimed(task("small", group="shop", preemptible=True), gang) == ["small"]


def test_the_group_furthest_above_its_share_pays_whatever_its_priorities():
    assert (
        reclaimed(many(3, task, "g", priority=9, **GUEST), task("modest", group="shop", preemptible=True))[0][0] == "g"
    )


def test_of_like_victims_one_that_has_another_place_goes():
    free, bound = (
        adopt("free", on="oak", cpu=2, **GUEST),
        adopt("bound", on="oak", cpu=2, require={"host": "oak"}, **GUEST),
    )
    assert reclaimed(free, bound, cpu=2, hosts=(("oak", 4), ("elm", 2))) == ["free"]


def test_a_last_attempt_is_spared():
    assert reclaimed(task("old", cpu=2, **GUEST), task("last", cpu=2, max_attempts=1, **GUEST)) == ["old"]


def test_evictions_go_round_like_victims():
    pool = Bench(host("oak", cpu=4), quota("guest"), quota("lab", guaranteed={"cpu": 1}), many(4, task, "g", **GUEST))
    for n in range(8):
        pool.send(task(f"t{n}", group="lab", duration=5), at=10 * n)
    assert Counter(evicted(pool)) == {f"g{n}": 2 for n in range(4)}


# Fair shares


def hogged(*opening, **fields):
    pool = Bench(policy(hold_after=100, half_life=0), host("oak", cpu=8), opening, many(8, task, "g", **GUEST | fields))
    pool.send(many(8, task, "t", group="lab", preemptible=True), at=500)
    return pool


def test_preemptible_work_gives_way_to_a_fair_share_after_a_while_and_no_further():
    pool = hogged()
    assert pool.wait(599) == []
    pool.wait(600)
    assert pool.by_group() == {"guest": 4, "lab": 4}
    pool.wait(3_000)
    assert [event["reason"] for event in pool.of("task.evicted")] == ["RECLAIMED"] * 4


@pytest.mark.parametrize(
    ("guests", "kept"),
    [({"weight": 3}, 6), ({"guaranteed": {"cpu": 7}}, 7), ({"tier": -1}, 8), ({"tier": 1}, 0)],
    ids=str,
)
def test_the_share_follows_weights_guarantees_and_tiers(guests, kept):
    pool = hogged(quota("lab"), quota("guest", **guests))
    pool.wait(1_500)
    assert pool.by_group()["guest"] == kept


@pytest.mark.parametrize("half_life", [0, 2, 604_800])
def test_two_tasks_that_each_need_the_pool_do_not_take_turns(half_life):
    both = [task(group, cpu=4, group=group, preemptible=True) for group in "xy"]
    pool = Bench(policy(hold_after=100, half_life=half_life), host("oak", cpu=4), both)
    assert pool.wait(1_000) == []


def test_a_share_is_not_overshot_because_the_victim_has_yet_to_begin():
    pool = Bench(policy(hold_after=100, half_life=0), host("oak", cpu=4), task("slow", cpu=3, grace=900, **GUEST))
    pool.send(task("next", cpu=3, priority=1, **GUEST), task("t", cpu=2, group="lab"))
    pool.wait(500)
    assert evicted(pool) == ["slow"]


def test_a_last_attempt_does_not_give_way():
    pool = hogged(max_attempts=1)
    pool.wait(1_500)
    assert evicted(pool) == []


def test_nor_does_work_that_a_hold_started():
    pool = Bench(policy(hold_after=10), host("oak", cpu=4), quota("lab"), quota("guest", tier=1))
    pool.send(
        task("old", group="guest", time_limit=5_000, duration=5_000), task("wide", cpu=4, time_limit=900, **GUEST)
    )
    pool.wait(5_001)
    assert pool.running == {"wide": "oak"}
    pool.send(task("t", group="lab"))
    assert pool.wait(5_100) == []


def test_nor_does_work_that_has_only_just_started():
    pool = Bench(policy(hold_after=100), host("oak", cpu=2), task("firm", cpu=2, group="shop", duration=500))
    pool.send(many(2, task, "g", **GUEST), task("t", group="lab", require={"zone": "a"}), at=0)
    pool.send(host("oak", cpu=2, zone="a"), at=510)
    assert (pool.wait(599), pool.wait(600)[1]) == ([], "t starts on oak")


def test_a_resource_may_come_and_go_between_two_preemptions():
    pool = Bench(host("oak"), task("first", preemptible=True))
    pool.send(task("second", priority=1, preemptible=True))
    pool.send(host("elm", cpu=0, dongles=1))
    pool.send({"type": "host.remove", "id": "elm"})
    pool.send(task("third", priority=2))
    assert evicted(pool) == ["first", "second"]
