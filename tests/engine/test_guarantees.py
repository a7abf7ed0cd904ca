"""Guarantees: what is kept for them, and that work within one starts whenever evictions could make room."""

import itertools
import random

import pytest

from allotd.engine.engine import Engine
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.kit import Bench, adopt, host, job, many, part, policy, quota, rule, task, update
from tests.engine.naive import RULES
from tests.engine.naive_hosts import lifted
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds
from tests.state.recount import world_of

GUEST = {"group": "guest", "preemptible": True}
OTHERS = quota("*")


def flood(count=99, group="shop", **fields):
    return many(count, task, f"{group}:", group=group, **fields)


def starts(pool, work):
    pool.send(work)
    return work["id"] not in pool.waiting


def two_models():
    return [host(f"{model}{n}", cpu=8, gpu=4, labels={"model": model}) for model in ("new", "old") for n in range(2)]


# What is kept


@pytest.mark.parametrize("strategy", ["pack", "spread"])
def test_it_is_kept_on_as_few_hosts_as_will_hold_it(strategy):
    pool = Bench(policy(strategy=strategy), many(5, host, "h", cpu=4), OTHERS, quota("lab", guaranteed={"cpu": 8}))
    pool.send(flood())
    assert len(pool.running) == 12
    assert starts(pool, job("j", part("p", 2, cpu=4), group="lab"))


def test_and_not_on_hosts_that_are_reserved_for_others():
    hosts = host("ours", cpu=4), host("theirs", cpu=4, reserved_for="bank")
    pool = Bench(hosts, OTHERS, quota("lab", guaranteed={"cpu": 3}), flood())
    assert starts(pool, task("a", cpu=3, group="lab"))


@pytest.mark.parametrize("fence", [policy(spares=1), update("a", taints=["slow"])], ids=["spare", "taint"])
def test_nor_on_a_spare_or_a_tainted_host(fence):
    pool = Bench(host("a", cpu=4), host("b", cpu=4), OTHERS, quota("lab", guaranteed={"cpu": 3}), fence, flood())
    assert starts(pool, task("t", cpu=3, group="lab"))


def test_a_whole_host_is_not_traded_for_as_many_pieces():
    services = [adopt(f"s{n}", on=f"h{n}", gpu=1, group="web") for n in range(3)]
    pool = Bench(many(4, host, "h", gpu=8), OTHERS, quota("lab", guaranteed={"gpu": 16}), services)
    assert not starts(pool, task("theirs", gpu=8, group="shop"))
    assert starts(pool, task("ours", gpu=8, group="lab"))


def test_gpus_are_kept_with_their_hosts_share_of_cpu_and_memory():
    pool = Bench(host("oak", cpu=16, memory="64G", gpu=4), OTHERS, quota("lab", guaranteed={"gpu": 2}))
    pool.send(flood(cpu=1, memory="1G"), flood(group="bank", memory="4G"))
    assert starts(pool, task("a", cpu=8, memory="32G", gpu=2, group="lab"))


def test_it_is_kept_under_the_parents_ceiling():
    pool = Bench(host("oak", cpu=99), quota("lab", max={"cpu": 10}), quota("lab/x", guaranteed={"cpu": 4}))
    pool.send(flood(group="lab/y"))
    assert (len(pool.running), starts(pool, task("a", cpu=4, group="lab/x"))) == (6, True)


def test_no_more_is_kept_than_the_owners_ceiling():
    assert (
        len(Bench(host("oak", cpu=10), OTHERS, quota("lab", guaranteed={"cpu": 8}, max={"cpu": 3}), flood()).running)
        == 7
    )


def test_room_that_preemptible_work_has_counts_as_kept():
    pool = Bench(host("oak", cpu=10), OTHERS, quota("lab", guaranteed={"cpu": 4}), task("g", cpu=4, **GUEST))
    pool.send(flood())
    assert (len(pool.running), starts(pool, task("a", cpu=4, group="lab"))) == (7, True)


# Keys with a label


def test_a_ceiling_on_a_model_counts_work_by_where_it_runs():
    pool = Bench(two_models(), quota("lab", max={"gpu[model=new]": 3}), flood(group="lab", gpu=1))
    assert sum(host.startswith("new") for host in pool.running.values()) == 3
    assert (len(pool.running), set(pool.waiting.values())) == (11, {"QUOTA_EXCEEDED"})


def test_a_job_is_split_across_models_to_stay_under_it():
    pool = Bench(two_models(), quota("lab", max={"gpu[model=new]": 4}))
    assert not starts(pool, job("four", part("p", 4, gpu=4), group="lab"))
    assert starts(pool, job("three", part("p", 3, gpu=4), group="lab"))


def test_a_host_that_gets_another_label_takes_its_charges_with_it():
    pool = Bench(two_models(), quota("lab", max={"gpu[model=new]": 4}), adopt("a", on="new0", gpu=4, group="lab"))
    assert not starts(pool, task("b", gpu=4, group="lab", require={"model": "new"}))
    assert pool.send(host("new0", cpu=8, gpu=4, labels={"model": "old"})) == ["b starts on new1"]


@pytest.mark.parametrize("preemptible", [False, True], ids=["kept", "reclaimed"])
def test_a_guarantee_of_a_model_is_met_on_that_model(preemptible):
    pool = Bench(two_models(), OTHERS, quota("lab", guaranteed={"gpu[model=new]": 4}))
    pool.send(flood(gpu=1, preemptible=preemptible))
    assert len(pool.running) == (16 if preemptible else 12)
    assert starts(pool, task("a", gpu=4, group="lab"))
    assert pool.running["a"].startswith("new")


# Reclaiming


def test_a_small_guarantee_does_not_shelter_a_large_borrower():
    floors = quota("guest", guaranteed={"cpu": 1}), quota("lab", guaranteed={"cpu": 4})
    pool = Bench(many(3, host, "h", cpu=4), floors, job("wide", part("p", 3, cpu=4), **GUEST))
    assert starts(pool, task("a", cpu=4, group="lab"))
    assert pool.wait(10_000) == []


def test_work_is_within_its_guarantee_once_its_groups_own_victims_have_left():
    pool = Bench(host("oak", cpu=6), OTHERS, quota("lab", guaranteed={"cpu": 4}))
    pool.send(task("low", cpu=2, group="lab", preemptible=True), many(4, task, "g", **GUEST))
    assert starts(pool, task("a", cpu=4, group="lab", priority=1))
    assert sorted(event["reason"] for event in pool.of("task.evicted")) == ["PREEMPTED", "RECLAIMED", "RECLAIMED"]


def test_a_guarantee_of_cpu_that_is_used_up_does_not_void_one_of_gpus():
    pool = Bench(host("oak", cpu=20, gpu=2), OTHERS, quota("lab", guaranteed={"cpu": 2, "gpu": 2}))
    pool.send(task("etl", cpu=5, group="lab"), task("g", gpu=2, **GUEST))
    assert starts(pool, task("a", cpu=1, gpu=2, group="lab"))


def test_but_it_gives_no_right_to_cpu_that_is_short():
    pool = Bench(host("oak", cpu=10, gpu=2), OTHERS, quota("lab", guaranteed={"cpu": 2, "gpu": 2}))
    pool.send(adopt("etl", on="oak", cpu=5, group="lab"), task("g", cpu=5, **GUEST))
    assert not starts(pool, task("a", cpu=1, gpu=2, group="lab"))


def test_a_wide_job_reclaims_in_a_large_pool_whose_young_tasks_are_everywhere():
    pool = Bench(many(120, host, "h", cpu=24), OTHERS, quota("lab", guaranteed={"cpu": 72}))
    pool.send([adopt(f"g{n}", on=f"h{n % 120}", **GUEST) for n in range(120 * 24)])
    assert starts(pool, job("j", part("p", 3, cpu=24), group="lab"))
    assert len(pool.of("task.evicted")) == 72


def scattered(**fields):
    floors = quota("guest", guaranteed={"cpu": 4}), quota("lab", guaranteed={"cpu": 4})
    return Bench(
        many(2, host, "h", cpu=4), floors, [adopt(f"g{n}", on=f"h{n}", cpu=2, **GUEST, **fields) for n in (0, 1)]
    )


def test_scattered_room_is_gathered_by_moving_what_could_not_be_evicted():
    pool = scattered()
    assert starts(pool, task("a", cpu=4, group="lab"))
    assert (pool.running.keys(), [event["reason"] for event in pool.of("task.evicted")]) == (
        {"a", "g0", "g1"},
        ["RECLAIMED"],
    )


def test_but_a_last_attempt_is_not_moved():
    assert not starts(scattered(max_attempts=1), task("a", cpu=4, group="lab"))


# Against every choice of victims


def _crowded_pool(chance):
    hosts = [
        host(f"h{n}", cpu=chance.choice((4, 6)), memory="8G", gpu=2, rack=f"r{n % 2}")
        for n in range(chance.randint(2, 4))
    ]
    floors = [quota(group, guaranteed={"cpu": chance.choice((0, 0, 2, 4))}) for group in ("ann", "bob")]
    pool = Bench(policy(strategy=chance.choice(("pack", "spread"))), hosts, floors)
    for n in range(4 * len(hosts)):
        request = {"cpu": chance.choice((1, 1, 2, 3)), "memory": chance.choice(("1G", "3G"))}
        request |= {"gpu": chance.choice((0, 0, 0.5, 1))}
        terms = {"group": chance.choice(("ann", "bob")), "preemptible": chance.random() < 0.8, "timeout": 0}
        pool.send(
            job(f"j{n}", part("p", 2, **request), **terms)
            if chance.random() < 0.2
            else task(f"t{n}", **request, **terms)
        )
    return pool


def _claimant(chance):
    request = {
        "cpu": chance.choice((1, 2, 3, 4)),
        "memory": chance.choice(("1G", "5G")),
        "gpu": chance.choice((0, 0, 1, 2)),
    }
    if (count := chance.choice((1, 1, 2, 3))) == 1:
        return task("a", **request, group="lab")
    rules = chance.choice(([], [], [rule("diversity")], [rule("affinity", "rack")], [rule("exclusivity")]))
    return job("a", part("p", count, **request, rules=rules), group="lab")


def _may_all_go(world, victims):
    """One after another, each while its group is above its guarantee."""
    for group in {victim[0].group for victim in victims}:
        sizes = [sum(task.asks["cpu"] for task in victim) for victim in victims if victim[0].group == group]
        if world.used(group, "cpu") - sum(sizes) + max(sizes) <= world.guarantee(group).get("cpu", 0):
            return False
    return True


def _makes_room(world, tasks, victims):
    with lifted(itertools.chain(*victims)):
        return world.can_place("a", tasks, RULES)


@pytest.mark.parametrize("seed", seeds(80))
def test_work_within_its_guarantee_starts_if_any_victims_would_do_and_takes_none_that_it_could_do_without(seed):
    chance = random.Random(seed)
    pool, claimant = _crowded_pool(chance), _claimant(chance)
    pool.send(claimant)  # it waits for a quota
    pool.events.clear()
    world, by_id = world_of(pool.pool), {}
    tasks = [each for each in world.tasks.values() if each.group == "lab"]
    for each in world.running():
        by_id.setdefault(each.job or each.id, []).append(each) if each.terms.preemptible else None
    print(
        *(f"{each.id} {each.host.id} {each.group} {each.asks} {each.terms.preemptible}" for each in world.running()),
        sep="\n",
    )
    print(claimant, world.quotas, *pool.send(quota("lab", guaranteed={"cpu": 24})), sep="\n")

    if "a" in pool.waiting:
        assert not pool.of("task.evicted")
        victims = list(by_id.values())
        sets = (chosen for count in range(len(victims) + 1) for chosen in itertools.combinations(victims, count))
        for chosen in sets if _makes_room(world, tasks, victims) else ():
            assert not (_may_all_go(world, chosen) and _makes_room(world, tasks, chosen)), [
                each[0].id for each in chosen
            ]
        return
    evicted = {world.tasks[event["id"]].job or event["id"] for event in pool.of("task.evicted") if event["by"] == "a"}
    assert _may_all_go(world, [by_id[id] for id in evicted if by_id[id][0].id not in pool.running])
    for spared in evicted:
        assert not _makes_room(world, tasks, [by_id[id] for id in evicted - {spared}]), f"{spared} could have stayed"


def test_two_groups_that_are_each_above_part_of_a_guarantee_do_not_evict_each_other_for_something_else():
    floors = {"cpu": 2, "memory": "2G"}
    pool = kit.Bench(
        kit.host("oak", cpu=8, memory="8G", seats=1),
        kit.quota("a", guaranteed=floors),
        kit.quota("b", guaranteed=floors),
    )
    engine, first = pool.engine, kit.task("first", cpu=3, memory="1G", seats=1, group="a", preemptible=True)
    second = kit.task("second", cpu=1, memory="3G", seats=1, group="b", preemptible=True)
    rounds = [engine.run_round([kit.batch(messages)], 1) for messages in ([first], [second], [], [], [])]
    lines = [line for decided in rounds for line in kit.transcript(kit.as_dicts(decided.events))]
    assert lines == ["first starts on oak", "second waits: INSUFFICIENT_RESOURCES"]


@pytest.mark.parametrize("seed", seeds(12, 38))
def test_evictions_die_out_once_input_stops(seed):
    traffic = Traffic(seed, [each for each in EVERYTHING if each not in ("leases", "timeouts")], hosts=2 + seed % 5)
    traffic.on |= {"preemption", "guarantees", "holds", "priorities"}
    engine, messages = Engine(Pool()), traffic.opening()
    for _ in range(25):
        engine.run_round([kit.batch(messages)], traffic.now)
        messages = traffic.next_round(engine.pool)
    live, evictions = len(engine.pool.tasks), []
    for later in (*range(1, 60), *(60 * 1.5**n for n in range(42))):
        for _ in range(20):
            events = kit.as_dicts(engine.run_round([], traffic.now + later).events)
            evictions += [(later, line) for line in kit.transcript(events) if " leaves " in line]
            if not engine.busy:
                break
        assert not engine.busy
    print(*evictions, sep="\n")
    assert len(evictions) <= 2 * live
    # A group that comes to rank first may rightly evict. Ranks drift until one step lasts for 62 half-lives.
    assert all(later < 10**6 + 300 * engine.pool.policy.half_life for later, _ in evictions)
