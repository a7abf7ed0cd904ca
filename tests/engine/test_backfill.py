"""Holds that have a start time: which hosts they take, what they let in meanwhile, and who gets the next."""

import random
from unittest.mock import ANY

import pytest

from tests.engine.kit import (
    Bench,
    adopt,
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
    rule,
    started,
    stopped,
    task,
    update,
    update_job,
    update_task,
)
from tests.seeds import seeds

HOUR, DAY = 3_600, 86_400
SOON = policy(hold_after=10)


def busy(id, on, until, **fields):
    return adopt(id, on=on, time_limit=until, duration=until, **fields)


def held(pool):
    return {claim.id: sorted(claim.hosts) for claim in pool.pool.holds.claims.values()}


def holding_oak(*opening):
    """`big` needs 6 of oak's 8 cores, and has them at 1,000."""
    pool = Bench(SOON, host("oak", cpu=8), opening, busy("old", "oak", 1_000, cpu=4), task("big", cpu=6, time_limit=20))
    pool.wait(500)
    assert pool.pool.holds.claims["big"].starts_by == 1_000
    return pool


def test_work_that_has_gone_by_the_start_goes_ahead_and_longer_work_does_not():
    pool = holding_oak()
    long = task("long", cpu=4, time_limit=300, grace=101)
    assert pool.send(long, task("short", cpu=3, time_limit=300, grace=100), at=600) == [
        "short starts on oak",
        "long waits: INSUFFICIENT_RESOURCES",
    ]
    assert pool.send(finish("short")) == ["short ends: FINISHED", "long waits: HELD_FOR_OTHERS"]
    assert "big starts on oak" in pool.wait(1_000)


def test_the_wait_for_an_attempt_that_is_stopping_counts_too():
    pool = holding_oak()
    pool.send(task("slow", cpu=4, time_limit=100, grace=300), at=600)
    assert pool.send(cancel("slow"), task("t", cpu=4, time_limit=200), at=610)[-1] == "t waits: HELD_FOR_OTHERS"
    assert pool.send(stopped("slow"), at=700) == ["t starts on oak"]


@pytest.mark.parametrize(("grace", "goes_ahead"), [(190, True), (191, False)])
def test_and_so_does_the_wait_for_its_own_victims(grace, goes_ahead):
    pool = holding_oak(policy(hold_after=200))
    victim = task("victim", cpu=4, group="lab", preemptible=True, grace=grace)
    assert pool.send(victim, at=600) == ["victim starts on oak"]
    pool.send(task("t", cpu=4, group="lab", priority=1, time_limit=200, grace=0), at=610)
    assert ("t" in pool.running) == goes_ahead
    assert "big starts on oak" in pool.wait(1_000)


@pytest.mark.parametrize(
    "work",
    [
        job("w", part("p", 2, cpu=3), restart="job", time_limit=200),
        task("w", cpu=4, after_any=["slow"], require={"host": "oak"}, time_limit=200),
    ],
)
def test_a_gang_or_a_clean_up_may_wait_for_a_stop_on_a_host_that_is_not_held(work):
    pool = holding_oak(host("elm", cpu=3), adopt("slow", on="elm", cpu=3, grace=300))
    assert pool.send(cancel("slow"), work, at=610)[-1] == "w waits: HELD_FOR_OTHERS"
    pool.send(stopped("slow"), at=700)
    assert "w" not in pool.waiting


def test_so_may_work_that_takes_held_quota():
    opening = SOON, host("oak", cpu=8), host("elm", cpu=4), quota("*"), quota("default", max={"cpu": 8})
    slow = adopt("slow", on="elm", cpu=4, group="lab", grace=300)
    pool = Bench(opening, slow, busy("old", "oak", 1_000, cpu=4), task("big", cpu=6, time_limit=20))
    pool.send(cancel("slow"), task("t", cpu=4, require={"host": "elm"}, time_limit=200), at=610)
    assert "t" in pool.waiting
    assert "big starts on oak" in pool.wait(1_000)


def test_what_will_be_left_over_is_given_out_once():
    pool = holding_oak()
    assert pool.send(many(3, task, "s")) == ["s0 starts on oak", "s1 starts on oak", "s2 waits: HELD_FOR_OTHERS"]
    assert "big starts on oak" in pool.wait(1_000)


def test_a_job_goes_ahead_only_if_all_of_it_may():
    pool = holding_oak()
    assert pool.send(job("long", part("p", 3))) == ["long waits: HELD_FOR_OTHERS"]
    assert "short is placed" in pool.send(job("short", part("p", 3), time_limit=99))


def test_a_groups_default_limit_counts():
    assert holding_oak(quota("*"), quota("lab", time_limit=60)).send(task("a", cpu=4, group="lab")) == [
        "a starts on oak"
    ]


def test_preemptible_work_fills_held_room_and_gives_it_up():
    pool = holding_oak()
    assert pool.send(task("guest", cpu=4, group="lab", preemptible=True)) == ["guest starts on oak"]
    assert pool.wait(1_000)[1:3] == ["guest leaves oak: RECLAIMED by big", "big starts on oak"]


def test_but_not_on_an_attempt_that_would_be_its_last():
    last = task("guest", cpu=4, group="lab", preemptible=True, max_attempts=1)
    assert holding_oak().send(last) == ["guest waits: HELD_FOR_OTHERS"]


@pytest.mark.parametrize(("grace", "answer"), [(10, "guest starts on oak"), (11, "guest waits: HELD_FOR_OTHERS")])
def test_nor_if_its_grace_is_longer_than_hold_after(grace, answer):
    assert holding_oak().send(task("guest", cpu=4, group="lab", preemptible=True, grace=grace)) == [answer]


def test_a_hold_does_not_bind_work_within_its_guarantee():
    pool = holding_oak(quota("*"))
    assert pool.send(quota("lab", guaranteed={"cpu": 4}), task("a", cpu=4, group="lab"))[0] == "a starts on oak"


def test_nor_work_whose_host_was_lost_or_is_drained():
    for change in remove("elm"), update("elm", state="draining"):
        pool = holding_oak(host("elm", cpu=4), adopt("service", on="elm", cpu=4, group="web"))
        assert pool.send(change)[1] == "service starts on oak"


def test_short_work_goes_ahead_under_a_held_ceiling_too():
    opening = host("oak", cpu=99), quota("lab", max={"cpu": 8}), busy("old", "oak", 1_000, cpu=4, group="lab/x")
    pool = Bench(SOON, opening, task("big", cpu=7, time_limit=20, group="lab/y"))
    asks = [task(id, cpu=2, group="lab/x", **limit) for id, limit in {"long": {}, "short": {"time_limit": 99}}.items()]
    assert pool.send(asks, at=500) == ["short starts on oak", "long waits: HELD_FOR_OTHERS"]
    assert "big starts on oak" in pool.wait(1_000)


@pytest.mark.parametrize("soonest", range(4))
def test_a_hold_takes_the_host_that_will_be_free_soonest(soonest):
    """Which is not the emptiest."""
    loads = [busy(f"t{n}", f"h{n}", 900) for n in range(4)]
    loads[soonest] = busy("heavy", f"h{soonest}", 500, cpu=3)
    pool = Bench(SOON, many(4, host, "h", cpu=4), loads, task("big", cpu=4, time_limit=20))
    pool.wait(400)
    assert held(pool) == {"big": [f"h{soonest}"]}


@pytest.mark.parametrize("best", range(4))
def test_without_limits_it_takes_the_host_where_least_is_in_the_way(best):
    loads = [adopt(f"t{n}.{each}", on=f"h{n}") for n in range(4) for each in range(1 if n == best else 3)]
    pool = Bench(SOON, many(4, host, "h", cpu=4), loads, task("big", cpu=4))
    while not held(pool):
        pool.send(at=pool.engine.next_deadline())
    assert held(pool) == {"big": [f"h{best}"]}


def test_it_does_not_wait_for_a_service_where_work_with_a_limit_will_end():
    opening = many(2, host, "h", cpu=4), adopt("service", on="h0"), busy("batch", "h1", 5_000, cpu=3)
    pool = Bench(SOON, opening, task("big", cpu=4, time_limit=20))
    pool.wait(4_000)
    assert held(pool) == {"big": ["h1"]}


def test_a_hold_for_exclusive_work_takes_its_whole_rack():
    hosts = [host(f"h{n}", cpu=4, rack="r1") for n in range(3)]
    alone = task("alone", cpu=1, rules=[rule("exclusivity", "rack")], time_limit=20, duration=20)
    pool = Bench(SOON, hosts, busy("old", "h0", 1_000), busy("older", "h1", 700))
    pool.send(alone)
    assert pool.send(task("long"), at=500) == ["long waits: HELD_FOR_OTHERS"]
    assert held(pool) == {"alone": ["h0", "h1", "h2"]}
    assert "alone starts on h" in pool.wait(1_000)[2]


@pytest.mark.parametrize(
    "change",
    [host("oak", cpu=8, zone="b"), host("elm", cpu=1), quota("*"), policy(spares=0), many(40, task, "giant", cpu=99)],
    ids=["label", "host", "quota", "policy", "hopeless work"],
)
def test_nothing_unrelated_ends_a_hold(change):
    pool = holding_oak()
    assert pool.send(change, task("long", cpu=4))[-1] == "long waits: HELD_FOR_OTHERS"
    assert "big starts on oak" in pool.wait(1_000)


def test_a_hold_is_not_given_up_while_what_it_waits_for_has_limits():
    pool = Bench(SOON, host("oak", cpu=8), busy("old", "oak", 20 * DAY, cpu=4), task("big", cpu=8, time_limit=20))
    for day in range(2, 20):
        pool.send(task(f"s{day}", timeout=0), at=day * DAY)
    pool.wait(20 * DAY)
    assert (started(pool, "big"), len(pool.of("task.failed"))) == (20 * DAY, 18)


def contenders(hog_arrives):
    """The hog's work is older, and the newcomer's group has used less. `first` has the one hold until it starts."""
    terms = {"cpu": 8, "time_limit": 500, "duration": 500}
    pool = Bench(SOON, host("oak", cpu=8), busy("old", "oak", 10 * HOUR, cpu=3, group="hog"))
    pool.send(task("first", group="first", **terms), at=0)
    pool.send(task("hog", group="hog", **terms), at=hog_arrives)
    pool.send(task("newcomer", group="new", **terms), at=9 * HOUR)
    assert list(held(pool)) == ["first"]
    pool.wait(10 * HOUR + 1)
    return list(held(pool))


def test_the_next_hold_goes_by_rank_but_first_to_what_has_waited_for_half_of_the_longest_run():
    assert (contenders(hog_arrives=6 * HOUR), contenders(hog_arrives=4 * HOUR)) == (["newcomer"], ["hog"])


def test_of_those_that_have_waited_very_long_the_oldest_is_first():
    terms = {"cpu": 7, "time_limit": 500, "duration": 500}
    pool = Bench(SOON, host("oak", cpu=8), busy("old", "oak", 5 * DAY, cpu=4), task("first", group="a", **terms))
    pool.send(host("elm", cpu=6), [adopt(f"{g}'s", on="elm", cpu=3 - n, group=g) for n, g in enumerate("mzb")])
    for hour, group in enumerate("mzb", 1):
        pool.send(task(group, group=group, **terms), at=hour * HOUR)
    pool.wait(6 * DAY)
    assert [event["id"] for event in pool.of("task.assigned")][-4:] == ["first", "m", "z", "b"]


@pytest.mark.parametrize("preemptible", [False, True])
@pytest.mark.parametrize("as_job", [False, True])
def test_work_keeps_out_of_a_held_hosts_rack_if_it_wants_the_rack_to_itself(as_job, preemptible):
    alone = [rule("exclusivity", "rack", name="n")]
    hosts = host("oak", cpu=8, rack="r"), host("elm", cpu=2, rack="r")
    pool = Bench(SOON, *hosts, busy("old", "oak", 1_000, cpu=4, rules=alone), task("big", cpu=6, time_limit=20))
    pool.wait(500)
    assert held(pool)["big"][-1] == "oak"
    terms = {"time_limit": 900, "preemptible": preemptible}
    pool.send(job("long", part("p", 1, cpu=1, rules=alone), **terms) if as_job else task("long", rules=alone, **terms))
    pool.wait(1_001)
    assert started(pool, "big") == 1_000


@pytest.mark.parametrize("order", [1, -1])
def test_any_part_of_a_preemptible_job_may_want_the_held_rack_to_itself(order):
    alone = [rule("exclusivity", "rack", name="n")]
    hosts = host("oak", cpu=8, rack="r"), host("elm", cpu=2, rack="r"), host("ash", cpu=0, seats=1, rack="s")
    pool = Bench(SOON, *hosts, busy("old", "oak", 1_000, cpu=4, rules=alone), task("big", cpu=6, time_limit=20))
    pool.wait(500)
    pool.send(job("long", *[part("p", cpu=1, rules=alone), part("q", seats=1)][::order], preemptible=True))
    pool.wait(1_001)
    assert started(pool, "big") == 1_000


@pytest.mark.parametrize("preemptible", [False, True])
@pytest.mark.parametrize("most", [1, 2, 3])
def test_members_of_the_holders_rule_leave_it_a_place_in_its_rack(most, preemptible):
    apart = [rule("diversity", "rack", name="n", max=most)]
    pool = Bench(SOON, host("oak", cpu=8, rack="r"), host("elm", cpu=4, rack="r"), busy("old", "oak", 1_000, cpu=4))
    pool.send(task("big", cpu=6, time_limit=20, rules=apart))
    pool.wait(500)
    terms = {"time_limit": 900, "preemptible": preemptible}
    assert pool.send(job("gang", part("p", most, cpu=1, rules=apart), **terms)) == ["gang waits: HELD_FOR_OTHERS"]
    pool.send(cancel_job("gang"), [task(f"long{n}", cpu=1, rules=apart, **terms) for n in range(3)])
    assert pool.waiting == {"big": ANY} | {f"long{n}": "HELD_FOR_OTHERS" for n in range(most - 1, 3)}
    pool.wait(1_001)
    assert started(pool, "big") == 1_000


# With limits on all work, a hold keeps its word.


def _request(chance, hard):
    request = {"cpu": chance.choice((1, 1, 2, 3, 4, 6, 8)), "memory": chance.choice(("1G", "2G", "6G"))}
    extras = {"gpu": (0.3, 0.6, 1, 2), "numa": (1, 2), "ports": (1, 2), "require": ({"rack": "r0"},)}
    kinds = ("affinity", "diversity", "exclusivity", "quorum")
    extras["rules"] = [
        [rule(kind, level, **name)] for kind in kinds for level in ("host", "rack") for name in ({}, {"name": "n"})
    ]
    return request | {
        name: chance.choice(values) for name, values in extras.items() if name in hard and chance.random() < 0.3
    }


def _stream(chance, count):
    hard, now = chance.sample(("gpu", "numa", "ports", "require", "rules", "preemptible"), chance.randint(0, 3)), 0
    for n in range(count):
        now, limit = now + chance.choice((0, 2, 5, 20)), chance.choice((10, 30, 100, 300))
        terms = {"group": chance.choice(("a/x", "a/y", "b")), "time_limit": limit}
        terms |= {"duration": limit * chance.choice((0.2, 0.7, 1, 2))}
        terms |= {"grace": chance.choice((0, 10, 60))}
        terms |= {"preemptible": "preemptible" in hard and chance.random() < 0.4}
        if chance.random() < 0.25:
            yield now, job(f"j{n}", part("p", chance.randint(2, 4), **_request(chance, hard)), **terms)
        else:
            yield now, task(f"t{n}", **_request(chance, hard), **terms)


def _promises_kept(seed):
    chance, promised = random.Random(seed), {}
    machine = {"cpu": 8, "memory": "16G", "gpu": 2, "numa": [{"cpu": 4, "memory": "8G"}] * 2, "ports": [[80, 82]]}
    hosts = [host(f"h{n}", rack=f"r{n % 2}", **machine) for n in range(chance.choice((1, 2, 3, 4, 6)))]
    ceiling = quota("a", max={"cpu": 5 * len(hosts) + 3}) if chance.random() < 0.4 else []
    pool = Bench(SOON, quota("*"), ceiling, hosts)

    def note_promises():
        for id, claim in ((id, claim) for id, claim in pool.pool.holds.claims.items() if claim.hosts):
            assert claim.starts_by is not None, f"all work has limits, but {id} has no start time"
            promised[id] = min(claim.starts_by, promised.get(id, claim.starts_by))
        for id, time in list(promised.items()):
            if id not in pool.waiting or pool.pool.work(id).since > began.setdefault(id, pool.pool.work(id).since):
                kept.append(promised.pop(id))
                began.pop(id, None)
            else:
                assert pool.pool.time < time, f"{id} was to start by {time}, but waits: {pool.waiting[id]}"

    began, kept = {}, []
    pool.at_rest, pool.echoes = note_promises, True
    for now, message in _stream(chance, 30):
        print(message)
        running = chance.choice([pool.pool.tasks[id] for id in pool.running] or [None])
        if running and chance.random() < 0.3:
            change = update_job if running.job else update_task
            more_time = change((running.job or running).id, time_limit=running.time_limit + chance.choice((5, 200)))
            pool.send(chance.choice((cancel(running.id), more_time)), at=now)
        pool.send(message, at=now)
    while pool.running:
        pool.wait(now := now + 300)
    return len(kept)


@pytest.mark.parametrize("seed", seeds(6))
def test_backfill_never_makes_held_work_start_later_than_it_was_told(seed):
    assert sum(_promises_kept(3 * seed + each) for each in range(3)), "no hold began, so nothing was tested"


def test_a_job_that_has_grown_onto_held_room_gives_it_back():
    bench = Bench(policy(hold_after=60), host("oak", cpu=2), host("elm", cpu=1, taints=["x"]))
    bench.send(task("slow", time_limit=3_600), task("brief"))
    bench.send(job("elastic", part("n", tolerate=["x"]), preemptible=True, group="web"))
    bench.send(finish("brief"), task("large", cpu=2, group="ml"))
    bench.wait(600)
    bench.send(resize("elastic", name="n", count=2))
    assert bench.last("task.assigned", "elastic/n/1")["host"] == "oak"
    bench.send(finish("slow"))
    assert bench.last("task.assigned", "large")["host"] == "oak"


@pytest.mark.parametrize("shrinking", [resize("wide", name="n", count=3), cancel("wide/n/0")])
def test_a_waiting_job_that_shrinks_keeps_its_promised_start_and_holds_no_more_than_it_needs(shrinking):
    hosts = [host(id, cpu=1) for id in "abcd"]
    ends = {"a": 100, "b": 100, "c": 1_000, "d": 1_000}
    bench = Bench(SOON, hosts, [busy(f"old-{id}", id, until) for id, until in ends.items()])
    bench.send(job("wide", part("n", 4), time_limit=5))
    bench.send(many(4, task, "long", group="other", time_limit=DAY, duration=DAY), at=50)
    bench.wait(200)
    assert held(bench) == {"wide": list("abcd")}
    bench.send(shrinking)
    bench.wait(300)
    assert len(held(bench)["wide"]) == 3
    bench.wait(1_000)
    assert bench.last("job.assigned", "wide")["time"] == 1_000
