"""The rules of "Without limits" in docs/internals/scheduling.md, one at a time: holds that have no start time."""

import pytest

from tests.engine.kit import Bench, adopt, cancel, host, job, many, part, policy, quota, rule, task

HOUR, DAY = 3_600, 86_400
SOON = policy(hold_after=10)


def held_hosts(pool, at, id="big"):
    """None if the work has no hold at that time."""
    pool.wait(at)
    claim = pool.pool.holds.claims.get(id)
    return sorted(claim.hosts) if claim else None


def has_hold(pool, at, id="big"):
    return held_hosts(pool, at, id) is not None


def tasks_run_for(seconds, *opening):
    """A pool with the host oak, in which the one task that has finished so far ran for so long."""
    pool = Bench(SOON, host("oak", cpu=8, memory="8G"), opening, adopt("sample", on="oak", duration=seconds))
    pool.wait(seconds)
    return pool


def held_behind_a_service(*opening):
    """The longest run has been 800 seconds, and `big` has had a hold since 1,600."""
    pool = tasks_run_for(800, adopt("service", on="oak"), opening)
    pool.send(task("big", cpu=8), at=800)
    assert has_hold(pool, at=1_700)
    assert pool.pool.holds.claims["big"].starts_by is None
    return pool


@pytest.mark.parametrize("others", [[], [part("far", seats=1)]], ids=["all of it", "a part"])
@pytest.mark.parametrize("terms", [{}, {"priority": 5, "time_limit": DAY}], ids=["ordinary", "by priority"])
def test_it_stays_on_its_host_while_what_is_in_its_way_runs_elsewhere(terms, others):
    """The held host is planned as if it were empty, so that `pack` would always rather have the other."""
    near = [rule("affinity", name="near")]
    pool = Bench(policy(hold_after=100), host("ash"), many(2, host, "h", cpu=4), adopt("a", "h0"), adopt("b", "h1"))
    pool.send(adopt("member", "ash", rules=near), host("elm", seats=1))
    pool.send(job("big", part("near", cpu=2, rules=near), *others, **terms), task("low", cpu=4))
    holds = pool.pool.holds
    held = set()
    for time in range(110, 114):
        pool.send(host("ash"), at=time)
        held.update((holds.claims | holds.by_priority.claims)["big"].hosts)
    assert len(held) == 1 + len(others)


@pytest.mark.parametrize("kind", ["diversity", "exclusivity"])
def test_but_it_takes_a_host_that_has_come_free_for_one_that_has_not(kind):
    pool = Bench(policy(hold_after=100), many(3, host, "h", cpu=2))
    for n in range(3):
        pool.send(adopt(f"old{n}", f"h{n}", cpu=2))
    pool.send(job("big", part("rank", 2, cpu=2, rules=[rule(kind)])))
    assert held_hosts(pool, at=110) == ["h1", "h2"]
    pool.send(cancel("old0"))
    assert held_hosts(pool, at=120) == ["h0", "h2"]


def test_it_lets_in_preemptible_work():
    assert held_behind_a_service().send(task("guest", group="lab", preemptible=True)) == ["guest starts on oak"]


@pytest.mark.parametrize(("limit", "answer"), [(90, "t starts on oak"), (91, "t waits: HELD_FOR_OTHERS")])
def test_and_work_whose_limit_and_grace_are_within_an_eighth_of_the_longest_run(limit, answer):
    assert held_behind_a_service().send(task("t", group="lab", time_limit=limit)) == [answer]


@pytest.mark.parametrize(("run", "answer"), [(90, "t starts on oak"), (110, "t waits: HELD_FOR_OTHERS")])
def test_and_the_work_of_a_group_whose_runs_have_been_as_short(run, answer):
    pool = held_behind_a_service(adopt("earlier", on="oak", group="lab", duration=run))
    assert pool.send(task("t", group="lab")) == [answer]


def test_once_only_such_work_is_in_the_way_it_lets_in_no_more():
    pool = held_behind_a_service(adopt("earlier", on="oak", group="lab", duration=50))
    pool.send(task("first", group="lab"))
    pool.send(cancel("service"))
    assert pool.send(task("second", group="lab")) == ["second waits: HELD_FOR_OTHERS"]
    assert "big starts on oak" in pool.send(cancel("first"))


@pytest.mark.parametrize("run_hours", [2, 50])
def test_wide_work_starts_within_a_few_run_times_of_what_is_in_its_way(run_hours):
    run = run_hours * HOUR
    pool = Bench(host("oak", cpu=64))
    for n in range(40):
        wide = [task("wide", cpu=60, group="wide", duration=60)] if n == 6 else []
        arrivals = task(f"long{n}", cpu=6, group=f"g{n % 4}", duration=run), task(f"quick{n}", group="q", duration=200)
        pool.send(arrivals, wide, at=n * run / 3)
    assert pool.last("task.assigned", "wide")["time"] - 2 * run <= 3 * run


@pytest.mark.parametrize("order", [("oak", "elm", "ash"), ("elm", "ash", "oak"), ("ash", "oak", "elm")], ids=str)
def test_it_takes_the_host_whose_tasks_are_youngest(order):
    pool = Bench(SOON, [host(id, cpu=8) for id in order])
    for hour, id in enumerate(order):
        pool.send(adopt(f"on {id}", on=id), at=hour * HOUR)
    pool.send(task("big", cpu=8), at=DAY)
    assert held_hosts(pool, at=DAY + 11) == [order[-1]]


# Lapsing


@pytest.mark.parametrize(("run", "patience"), [(100, 200), (5 * DAY, 7 * DAY)])
def test_it_lapses_after_twice_the_longest_run_or_a_week_at_most(run, patience):
    pool = tasks_run_for(run, adopt("service", on="oak"))
    pool.send(task("big", cpu=8), at=run)
    began = run + min(run, 36 * HOUR)
    assert has_hold(pool, at=began + patience - 1)
    assert not has_hold(pool, at=began + patience + 1)


@pytest.mark.parametrize(("freed", "lapses_at"), [({"cpu": 1}, 550), ({"memory": "1G"}, 400)], ids=str)
def test_its_patience_starts_again_only_when_something_that_it_lacks_is_freed(freed, lapses_at):
    pool = tasks_run_for(100, adopt("service", on="oak"), adopt("other", on="oak", **freed))
    pool.send(task("big", cpu=8, memory="1G"), at=100)
    pool.send(cancel("other"), at=350)
    assert has_hold(pool, at=lapses_at - 1)
    assert not has_hold(pool, at=lapses_at + 1)


def test_room_that_a_borrower_gives_back_does_not_renew_its_patience():
    pool = tasks_run_for(100, adopt("service", on="oak"))
    pool.send(task("big", cpu=8), at=100)
    assert pool.send(task("guest", preemptible=True), at=300) == ["guest starts on oak"]
    pool.send(cancel("guest"), at=350)
    assert not has_hold(pool, at=401)


def test_the_patience_of_a_hold_on_a_quota_starts_again_when_some_of_the_quota_is_freed():
    pool = tasks_run_for(100, quota("lab", max={"cpu": 3}), many(2, task, "service", group="lab"))
    pool.send(task("big", cpu=3, group="lab"), at=100)
    pool.send(cancel("service0"), at=350)
    assert has_hold(pool, at=549)
    assert not has_hold(pool, at=551)


def first_holds(pool, count):
    """Of the first holds of `big`, when each began, when it ended and what it held; to within ten seconds."""
    holds, now = [], 100
    while len(holds) < count:
        while not has_hold(pool, at=now):
            now += 10
            assert now < DAY, "it gets no other hold"
        began, hosts = now, held_hosts(pool, at=now)
        while has_hold(pool, at=now):
            now += 10
            assert now < DAY, "its hold does not lapse"
        holds.append((began, now, hosts))
    return holds


def stuck_behind_services(*hosts):
    pool = tasks_run_for(100, [host(id, cpu=8) for id in hosts], [adopt(f"on {id}", on=id) for id in hosts])
    pool.send(task("big", cpu=8), at=100)
    return pool


def test_each_lapse_doubles_its_patience():
    lengths = [ended - began for began, ended, _ in first_holds(stuck_behind_services("oak"), 3)]
    assert lengths == pytest.approx([200, 400, 800], abs=10)


def test_after_a_lapse_the_work_goes_without_a_hold_for_at_least_as_long_as_it_had_one():
    (began, lapsed, _), (next_began, _, _) = first_holds(stuck_behind_services("oak"), 2)
    assert next_began - lapsed >= lapsed - began


def test_after_a_lapse_the_next_hold_is_on_other_hosts():
    held = [hosts for _, _, hosts in first_holds(stuck_behind_services("oak", "elm"), 2)]
    assert sorted(held) == [["elm"], ["oak"]]


# Rests


def after_a_hold(days, *, hosts=1, **in_the_way):
    """A pool in which one host was held for so many days, until now; and the time.

    `hold_after` is five days, so that no hold lapses.
    """
    running = [adopt(f"old{n}", on=f"h{n}", **in_the_way) for n in range(hosts)]
    pool = Bench(policy(hold_after=5 * DAY), many(hosts, host, "h", cpu=8), running)
    pool.send(task("first", cpu=8), task("big", cpu=8), at=0)
    now = (5 + days) * DAY
    assert has_hold(pool, at=now, id="first")
    pool.send(cancel("first"), at=now)
    return pool, now


@pytest.mark.parametrize(("hosts", "days", "rest"), [(1, 2, 4), (2, 3, 3)])
def test_the_next_waits_twice_as_long_as_the_last_had_its_part_of_the_pool(hosts, days, rest):
    pool, now = after_a_hold(days, hosts=hosts)
    assert not has_hold(pool, at=now + rest * DAY - HOUR)
    assert has_hold(pool, at=now + rest * DAY + HOUR)


def test_a_hold_that_has_a_start_time_needs_no_rest():
    pool, now = after_a_hold(4, time_limit=99 * DAY)
    pool.send(cancel("big"), adopt("service", on="h0"), task("next", cpu=8), at=now + 1)
    assert has_hold(pool, at=now + 5 * DAY + HOUR, id="next")


@pytest.mark.parametrize("limit", [{}, {"time_limit": 99 * DAY}], ids=["open-ended", "with a start time"])
def test_a_rest_does_not_bind_work_that_could_not_use_those_hosts(limit):
    pool, now = after_a_hold(4)
    pool.send(host("elm", cpu=4), adopt("batch", on="elm", **limit), at=now + 1)
    pool.send(task("other", cpu=4, require={"host": "elm"}, group="lab"), at=now + 2)
    assert has_hold(pool, at=now + 5 * DAY + HOUR, id="other")
    assert not has_hold(pool, at=now + 5 * DAY + HOUR)


def test_nor_work_within_its_guarantee():
    pool, now = after_a_hold(4)
    pool.send(quota("*"), quota("lab", guaranteed={"cpu": 8}), task("owed", cpu=8, group="lab"), at=now + 1)
    assert has_hold(pool, at=now + 5 * DAY + HOUR, id="owed")


def test_work_that_needs_most_of_the_pool_follows_other_such_work_without_a_rest():
    pool = Bench(SOON, many(4, host, "h", cpu=2), adopt("sample", on="h0", duration=1_000))
    pool.send(many(8, task, "old", duration=1_500), at=1_000)
    pool.send([job(id, part("p", 3, cpu=2), group=id, duration=100) for id in ("first", "second")])
    pool.send(many(20, task, "filler", group="second", duration=1_500), at=2_200)
    pool.wait(3_000)
    assert [event["time"] for event in pool.of("job.assigned")] == [2_500, 2_600]
