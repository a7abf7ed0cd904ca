"""Who is blamed for a failure, how often work is tried again, and what may be changed while it runs."""

import pytest

from tests.engine.kit import (
    Bench,
    adopt,
    cancel,
    crash,
    finish,
    host,
    job,
    many,
    part,
    policy,
    quota,
    rule,
    sync,
    task,
    template,
    update,
    update_job,
    update_task,
)

HOUR = 3600


def attempt(pool, id):
    return pool.pool.tasks[id].attempt


def fail(pool, id, at=None, **fields):
    return pool.send(crash(id, attempt=attempt(pool, id), **fields), at=at)


def run(pool, fails, until, step=1, **fields):
    """Every attempt for which `fails(id, host)` is true does so after two seconds."""
    for now in range(int(pool.pool.time) + 1, until, step):
        due = [id for id, on in pool.running.items() if fails(id, on) and pool.pool.tasks[id].since <= now - 2]
        pool.send([crash(id, attempt=attempt(pool, id), **fields) for id in due], at=now)


def on_probation(pool):
    return {id for id, each in pool.pool.hosts.by_id.items() if each.probation_ends is not None}


# Retries


def test_retries_count_failures_and_not_evictions():
    pool = Bench(host("h"), task("t", preemptible=True, retries=1, retry_delay=30))
    for n in range(3):
        pool.send(task(f"u{n}", priority=1, duration=20), at=100 * n + 1)
    pool.wait(399)
    assert fail(pool, "t", at=400) == ["t leaves h: FAILED", "t waits: BACKOFF"]
    assert (pool.wait(429), pool.wait(430)) == ([], ["t starts on h"])
    assert fail(pool, "t") == ["t leaves h: FAILED", "t fails: FAILED"]


@pytest.mark.parametrize(
    ("terms", "attempts"), [({"retries": 5, "max_attempts": 2}, 2), ({"retries": 0, "max_attempts": 5}, 1)]
)
def test_retries_and_max_attempts_both_bind(terms, attempts):
    pool = Bench(host("h"), task("t", **terms))
    run(pool, lambda *_: True, until=60)
    assert (len(pool.of("task.assigned")), len(pool.of("task.failed"))) == (attempts, 1)


@pytest.mark.parametrize(("first", "pauses"), [(0, [0, 0, 0]), (20, [20, 40, 60]), (300, [300, 300, 300])])
def test_a_pause_doubles_up_to_a_minute_but_is_never_less_than_the_first(first, pauses):
    pool = Bench(host("h"), task("t", retries=3, retry_delay=first))
    for _ in pauses:
        fail(pool, "t")
        pool.wait(pool.pool.time + 400)
    starts, ends = ([event["time"] for event in pool.of(kind)] for kind in ("task.assigned", "task.evicted"))
    assert [start - end for start, end in zip(starts[1:], ends, strict=True)] == pauses


def test_a_gangs_retries_are_shared_by_its_ranks_and_a_jobs_independent_tasks_have_their_own():
    for restart, failed in (("job", 1), ("task", 0)):
        pool = Bench(many(2, host, "h"), job("j", part("w", 2), restart=restart, retries=1))
        fail(pool, "j/w/0")
        pool.wait(100)
        fail(pool, "j/w/1")
        assert len(pool.of("job.failed") + pool.of("task.failed")) == failed


def test_a_retry_tries_every_other_host_first_and_then_any_but_the_last():
    pool = Bench(many(3, host, "h"), task("t", retries=9))
    for n in range(1, 6):
        pool.wait(1000 * n - 1)
        fail(pool, "t", at=1000 * n)
    hosts = [event["host"] for event in pool.of("task.assigned")]
    assert hosts == ["h0", "h1", "h2", "h0", "h1"]


def test_a_gang_keeps_off_every_host_on_which_a_rank_has_failed():
    pool = Bench(many(4, host, "h"), job("j", part("w", 2), restart="job", retries=9))
    for n, sick in enumerate(["h1", "h0"], 1):
        fail(pool, next(id for id, on in pool.running.items() if on == sick), at=100 * n)
        pool.wait(100 * n + 50)
    assert set(pool.running.values()) == {"h2", "h3"}


# The host's fault


def test_the_hosts_fault_costs_neither_an_attempt_nor_a_retry():
    pool = Bench(many(2, host, "h"), task("t", max_attempts=1, retry_delay=HOUR))
    assert fail(pool, "t", host_fault=True) == ["t leaves h0: FAILED", "t waits: BACKOFF"]
    assert pool.wait(10) == ["t starts on h1"]
    assert fail(pool, "t")[-1] == "t fails: FAILED"


def test_the_hosts_fault_costs_no_rank_of_a_gang_an_attempt():
    pool = Bench(many(3, host, "h"), job("j", part("w", 2), restart="job", max_attempts=1))
    fail(pool, "j/w/0", host_fault=True)
    pool.wait(10)
    assert set(pool.running.values()) == {"h1", "h2"}


@pytest.mark.parametrize("hosts", [1, 3])
def test_work_for_which_every_host_takes_the_blame_fails_in_the_end(hosts):
    pool = Bench(many(hosts, host, "h"), task("t"))
    while pool.running:
        fail(pool, "t", host_fault=True)
        pool.wait(pool.pool.time + 100)
    assert (len(pool.of("task.assigned")), pool.last("task.failed")["reason"]) == (11, "FAILED")


def test_work_waits_for_a_sound_host_rather_than_spend_its_excuses_on_a_broken_one():
    pool = Bench(host("a"), host("b"), task("other", group="g", duration=HOUR), task("t"))
    sick = pool.running["t"]
    for now in range(1, HOUR + 10, 5):
        fail(pool, "t", host_fault=True, at=now) if pool.running.get("t") == sick else pool.wait(now)
    assert len(pool.of("task.evicted")) == 2 and pool.running["t"] != sick


def test_so_it_does_if_two_are_broken():
    pool = Bench(host("good"), task("other", group="g"))
    pool.send(many(2, host, "sick", cpu=2), many(4, task, "t"))
    run(pool, lambda _, on: on != "good", until=HOUR, step=10, host_fault=True)
    assert (pool.of("task.failed"), on_probation(pool)) == ([], {"sick0", "sick1"})


def test_work_for_which_all_hosts_take_the_blame_closes_none():
    pool = Bench(many(4, host, "h", cpu=2), many(9, task, "t"))
    for now in range(2, 40):
        run(pool, lambda *_: True, until=now, host_fault=True)
        assert on_probation(pool) == set()


# A host that lacks what a task needs

UNSUITED = {"host_fault": True, "unsuited": True, "result": {"error": "no /data here"}}


def test_a_sweep_waits_for_the_one_host_that_has_its_files_and_closes_no_other():
    pool = Bench(host("has", cpu=2), many(12, host, "lacks", cpu=2), many(30, task, "t", duration=20))
    run(pool, lambda id, on: on != "has", until=400, **UNSUITED)
    assert {event["host"] for event in pool.of("task.released")} == {"has"} and len(pool.of("task.released")) == 30
    tried = [(event["id"], event["host"]) for event in pool.of("task.assigned")]
    assert len(tried) == len(set(tried))
    assert not on_probation(pool) and not pool.pool.hosts.doubted


def test_a_host_that_turned_one_task_away_takes_its_like():
    pool = Bench(host("a", cpu=1), host("b", cpu=1), adopt("busy", "b"), task("t"))
    assert fail(pool, "t", **UNSUITED) == ["t leaves a: FAILED", "t waits: INSUFFICIENT_RESOURCES"]
    assert pool.last("task.pending", "t")["hosts"]["only"] == {"unsuited": 1, "resource:cpu": 1}
    pool.send(task("u", retries=1, retry_delay=0))
    assert fail(pool, "u")[-1] == "u starts on a"
    assert pool.send(finish("busy"))[-1] == "t starts on b"


@pytest.mark.parametrize(("hosts", "retries", "attempts"), [(1, 0, 1), (3, 0, 3), (3, 1, 6), (50, 0, 33)])
def test_work_that_no_host_suits_fails_with_the_cause(hosts, retries, attempts):
    pool = Bench(many(hosts, host, "h"), task("t", retries=retries))
    run(pool, lambda id, on: True, until=100, **UNSUITED)
    assert pool.last("task.failed", "t")["result"] == UNSUITED["result"]
    assert len(pool.of("task.assigned")) == attempts


@pytest.mark.parametrize(("suited", "ends_as"), [({"h0", "h3"}, "job.released"), ({"h3"}, "job.failed")])
def test_a_gang_goes_where_all_of_its_ranks_can_run_or_fails(suited, ends_as):
    ranks = part("rank", 2, rules=[rule("diversity")])
    pool = Bench([host(f"h{n}") for n in range(5)], job("j", ranks, restart="job", duration=20))
    run(pool, lambda id, on: on not in suited, until=200, **UNSUITED)
    assert pool.of(ends_as, "j") and len(pool.of("job.assigned")) <= 4


def test_the_tasks_of_a_job_that_start_together_again_each_keep_off_their_own_hosts():
    pool = Bench(host("a", cpu=2), job("j", part("w", 2), preemptible=True))
    pool.send(host("b", cpu=1))
    fail(pool, "j/w/0", **UNSUITED)
    pool.send(task("urgent", cpu=2, priority=9))
    assert pool.running == {"urgent": "a"}
    pool.send(finish("urgent"), at=100)
    assert pool.running == {"j/w/0": "b", "j/w/1": "a"}


@pytest.mark.parametrize("turned_away", ["j/w/0", "j/w/1"])
def test_such_a_job_evicts_on_a_host_that_only_some_of_its_tasks_need(turned_away):
    pool = Bench(host("a", cpu=2), job("j", part("w", 2), preemptible=True))
    pool.send(host("b", cpu=1))
    fail(pool, turned_away, **UNSUITED)
    pool.send(task("urgent", cpu=2, priority=9))
    pool.send(adopt("low", "b", priority=-1, preemptible=True))
    pool.send(finish("urgent"), at=100)
    assert pool.running[turned_away] == "b"
    assert pool.last("task.evicted", "low")["by"] == "j"


def test_no_more_hosts_are_rented_of_a_template_whose_host_has_turned_the_task_away():
    pool = Bench(template("m", cpu=1, idle=5, boot=1), host("has", cpu=1), adopt("busy", "has"), task("t"))
    run(pool, lambda id, on: on != "has", until=300, **UNSUITED)
    assert len(pool.of("host.wanted")) == 1
    assert pool.send(finish("busy"))[-1] == "t starts on has"


# Probation


def test_a_host_that_fails_everything_takes_nobodys_last_attempt():
    work = many(8, task, "t", duration=2 * HOUR, max_attempts=3)
    pool = Bench(many(3, host, "h", cpu=2), host("sick", cpu=2), work)
    run(pool, lambda _, on: on == "sick", until=20)
    assert on_probation(pool) == {"sick"}
    run(pool, lambda _, on: on == "sick", until=3 * HOUR, step=60)
    assert pool.of("task.failed") == []


@pytest.mark.parametrize("sick", [1, 2])
def test_sick_hosts_that_join_a_full_pool_do_not_eat_its_queue(sick):
    pool = Bench(many(3, host, "h", cpu=2), many(200, task, "t"))
    pool.send(many(sick, host, "sick", cpu=2), at=500)
    run(pool, lambda _, on: on.startswith("sick"), until=700)
    assert len(pool.of("task.failed")) == 4 * sick == 4 * len(on_probation(pool))


def test_nor_the_work_that_is_sent_after_the_sound_hosts_have_filled():
    pool = Bench(many(2, host, "h", cpu=2), many(4, task, "old"))
    pool.send(host("sick", cpu=2), many(50, task, "t"), at=500)
    run(pool, lambda _, on: on == "sick", until=600)
    assert (on_probation(pool), len(pool.of("task.failed"))) == ({"sick"}, 4)


def test_a_host_that_breaks_under_running_work_goes_on_probation():
    pool = Bench(many(3, host, "h", cpu=2), many(200, task, "t"))
    old = set(pool.running)
    pool.send(finish(next(id for id, on in pool.running.items() if on == "h1")), at=500)
    run(pool, lambda id, _: id not in old, until=600)
    assert (on_probation(pool), len(pool.of("task.failed"))) == ({"h1"}, 4)


def test_short_tasks_that_succeed_elsewhere_are_evidence_too():
    pool = Bench(host("good"), host("sick"), many(99, task, "t"))
    for now in range(1, 20):
        pool.send([finish(id, failed=on == "sick") for id, on in pool.running.items()], at=now)
    assert (on_probation(pool), len(pool.of("task.failed"))) == ({"sick"}, 4)


def test_a_trickle_of_work_stops_going_to_the_first_host_if_it_fails_there():
    pool = Bench(host("a", cpu=4), host("b", cpu=4))
    for n in range(9):
        pool.send(task(f"t{n}"))
        pool.send(finish(f"t{n}", failed=pool.running[f"t{n}"] == "a"))
    assert (len(pool.of("task.failed")), on_probation(pool)) == (4, set())
    assert pool.send(task("later"), at=HOUR) == ["later starts on a"]


@pytest.mark.parametrize(
    "beside",
    [[], many(3, task, "good", cpu=2), *(many(n, task, "good") for n in (5, 8, 13)), many(12, task, "good", group="g")],
)
def test_a_sweep_that_fails_everywhere_puts_no_host_on_probation(beside):
    pool = Bench(many(4, host, "h", cpu=4), beside)
    pool.send(many(100, task, "bad"), at=100)
    for now in range(102, 175):
        run(pool, lambda id, _: id.startswith("bad"), until=now)
        assert on_probation(pool) == set()
    assert len(pool.of("task.failed")) == 100


def test_a_probation_ends_when_the_work_turns_out_to_fail_on_slower_hosts_too():
    pool = Bench(host("quick"), host("slow"), many(20, task, "t"))
    run(pool, lambda _, on: on == "quick", until=15)
    assert on_probation(pool) == {"quick"}
    fail(pool, next(iter(pool.running)))
    assert on_probation(pool) == set()


def test_a_host_that_runs_like_work_well_is_not_blamed_for_a_broken_task():
    pool = Bench(many(2, host, "h", cpu=2), many(4, task, "t", retries=9))
    run(pool, lambda id, _: id == "t0", until=60)
    assert len(pool.of("task.evicted")) > 4 and on_probation(pool) == set()


def test_slow_failures_are_not_held_against_a_host():
    pool = Bench(host("a"), host("b"), many(20, task, "t"))
    run(pool, lambda _, on: on == "a", until=2000, step=100)
    assert len(pool.of("task.failed")) > 9 and on_probation(pool) == set()


def test_probations_double_and_an_operator_can_end_one():
    pool = Bench(host("good"), host("sick"), many(99, task, "t"))
    run(pool, lambda _, on: on == "sick", until=1000)
    assert [event["time"] for event in pool.of("task.assigned") if event["host"] == "sick"] == [0, 2, 4, 6, 308, 910]
    assert pool.send(update("sick", state="ready")) == ["t7 starts on sick"]


def test_an_operator_can_end_a_doubt_too():
    pool = Bench(host("a", cpu=4), host("b", cpu=4))
    for n in range(4):
        pool.send(task(f"t{n}"))
        pool.send(crash(f"t{n}"))
    assert pool.send(task("doubting", cpu=4, duration=1)) == ["doubting starts on b"]
    assert pool.send(update("a", state="ready"), task("trusting"), at=100)[-1] == "trusting starts on a"


# A gang with a rank missing


def one_rank_finished(**terms):
    pool = Bench(many(3, host, "h"), job("j", part("w", 2), restart="job", retries=5, **terms))
    pool.send(finish("j/w/0"))
    return pool


@pytest.mark.parametrize(
    "blow", [crash("j/w/1"), crash("j/w/1", host_fault=True), update("h1", state="down"), sync("h1", executor="new")]
)
def test_a_gang_is_not_restarted_once_a_rank_has_finished(blow):
    pool = one_rank_finished()
    pool.send(sync("h1", executor="old"))
    pool.send(blow)
    assert (len(pool.of("job.failed")), len(pool.of("task.assigned"))) == (1, 2)


def test_nor_is_it_moved_even_if_it_was_waiting_to():
    assert one_rank_finished().send(update("h1", state="draining")) == []
    pool = Bench(many(2, host, "h"), job("j", part("w", 2), restart="job"))
    assert pool.send(update("h1", state="draining")) == []
    assert pool.send(finish("j/w/0")) == ["j/w/0 ends: FINISHED"]


def test_a_gang_restarts_without_a_part_that_has_finished_and_is_numbered_so():
    parts = part("setup"), part("w", 2)
    pool = Bench(host("h", cpu=3), sync("h", executor="e", address="here"), job("j", *parts, restart="job", retries=1))
    pool.send(finish("j/setup/0"), crash("j/w/1"))
    pool.wait(20)
    gangs = [event["gang"] for event in pool.of("task.assigned")[3:]]
    assert gangs == [{"rank": rank, "size": 2, "address": "here"} for rank in range(2)]


def test_a_gang_restarts_with_no_gap_where_a_rank_was_cancelled():
    pool = Bench(
        host("h", cpu=3), sync("h", executor="e", address="here"), job("j", part("w", 3), restart="job", retries=1)
    )
    pool.send(cancel("j/w/0"), crash("j/w/2"))
    pool.wait(20)
    gangs = [event["gang"] for event in pool.of("task.assigned")[3:]]
    assert gangs == [{"rank": rank, "size": 2, "address": "here"} for rank in range(2)]


# after_any


@pytest.mark.parametrize("ending", [finish("a"), crash("a"), cancel("a")])
def test_after_any_is_met_by_any_ending(ending):
    pool = Bench(host("h", cpu=9), task("a"), task("b"), task("clean", after_any=["a"], after=["b"]))
    pool.send(ending)
    assert pool.waiting == {"clean": "DEPENDENCY"}
    assert pool.send(finish("b"), job("late", part("w"), after_any=["a"]))[1:3] == [
        "clean starts on h",
        "late/w/0 starts on h",
    ]


def test_after_still_dooms_beside_after_any_and_an_unknown_id_is_refused():
    pool = Bench(host("h", cpu=9), task("a"), task("both", after=["a"], after_any=["a"]), task("c", after_any=["both"]))
    assert pool.send(crash("a"))[-2:] == ["both fails: DEPENDENCY_FAILED", "c starts on h"]
    assert pool.send(task("x", after_any=["typo"])) == ["rejected: UNKNOWN_ID"]


# A quota's grace


@pytest.mark.parametrize(("asked", "most", "given"), [(HOUR, 30, 30), (5, 30, 5), (None, 30, None), (None, 0, 0)])
def test_a_quota_cuts_grace_for_its_subgroups_too(asked, most, given):
    pool = Bench(host("a"), quota("g", grace=most), quota("g/x", grace=HOUR), task("t", group="g/x", grace=asked))
    assert pool.last("task.assigned").get("grace") == given


def test_a_running_attempt_keeps_the_grace_that_its_executor_was_told():
    pool = Bench(host("a"), quota("g", grace=30), task("t", group="g", grace=HOUR))
    pool.send(quota("g", grace=5), host("b"), update("a", state="draining"), at=50)
    assert [pool.last("task.assigned")[field] for field in ("start_after", "grace")] == [80, 5]


# A new time limit


def test_a_limit_can_be_changed_for_the_running_attempt_and_those_after_it():
    pool = Bench(many(2, host, "h"), quota("g", time_limit=1000), task("t", group="g", time_limit=100, retries=1))
    assert pool.send(update_task("t", time_limit=1001), at=50) == ["rejected: INVALID"]
    assert pool.send(update_task("t", time_limit=500), at=60) == []
    fail(pool, "t", at=400)
    pool.wait(HOUR)
    assert pool.last("task.failed")["time"] == 901


def test_a_limit_can_be_cut_or_given_to_a_job_that_had_none():
    pool = Bench(many(2, host, "h"), job("j", part("w", 2), priority=3))
    assert pool.send(update_job("j", time_limit=10), at=50)[-1] == "j fails: TIME_LIMIT"


def with_a_promise_for_1000(*setup, holder, **terms):
    pool = Bench(policy(hold_after=10), *setup, task("t", time_limit=1000, **terms))
    pool.send(holder)
    pool.wait(900)
    assert pool.pool.holds.claims["holder"].starts_by == 1000
    return pool


def test_a_limit_may_not_put_off_a_promised_start():
    on_a_host = with_a_promise_for_1000(host("h", cpu=4), holder=task("holder", cpu=4, time_limit=9))
    ceiling = host("h", cpu=9), quota("default", max={"cpu": 4})
    on_a_quota = with_a_promise_for_1000(*ceiling, holder=task("holder", cpu=4, time_limit=9))
    for pool in on_a_host, on_a_quota:
        assert pool.send(update_task("t", time_limit=1001)) == ["rejected: INVALID"]
        assert "promised" in pool.last("message.rejected")["message"]
        assert pool.send(update_task("t", time_limit=950)) == []
        assert pool.wait(950)[-1] == "holder starts on h"


def test_a_limit_may_pass_a_promised_start_that_does_not_need_the_room():
    setup = host("h", cpu=4), task("big", cpu=3, time_limit=1000)
    pool = with_a_promise_for_1000(*setup, holder=task("holder", cpu=3, time_limit=9))
    assert pool.send(update_task("t", time_limit=5000)) == []
    assert pool.wait(1000)[-1] == "holder starts on h"


def test_a_limit_may_not_put_off_a_start_through_a_rule():
    apart = [rule("diversity", "rack", name="r")]
    setup = host("a", rack="x"), host("b", cpu=4, rack="x"), task("big", cpu=4, time_limit=1000)
    pool = with_a_promise_for_1000(*setup, holder=task("holder", cpu=4, time_limit=9, rules=apart), rules=apart)
    assert pool.send(update_task("t", time_limit=5000)) == ["rejected: INVALID"]


def test_a_task_that_is_given_time_past_a_maintenance_is_moved():
    pool = Bench(host("a"), task("t", time_limit=100))
    assert pool.send(host("b"), update("a", state="draining", down_at=200)) == []
    assert pool.send(update_task("t", time_limit=300)) == ["t leaves a: HOST_DRAINING", "t starts on b"]
