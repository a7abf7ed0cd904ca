"""What a tenant may do, and that none of it touches anybody else."""

import pytest

from allotd.engine.engine import Engine
from allotd.journal.snapshot import freeze, thaw
from allotd.messages import limits
from allotd.state.pool import Pool
from tests.engine.kit import (
    Bench,
    adopt,
    as_dicts,
    batches,
    by,
    cancel,
    cancel_job,
    crash,
    finish,
    host,
    job,
    many,
    part,
    policy,
    quota,
    resize,
    rule,
    stopped,
    sync,
    task,
    tenant,
    transcript,
    untenant,
    update,
    update_job,
    update_task,
)
from tests.engine.test_failures import run
from tests.search.test_bounds import HOSTS, in_racks_of_their_own

BOTH = [tenant("ml", group="research/ml", user="mlsvc"), tenant("web")]
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def reasons(pool):
    return [event["reason"] for event in pool.of("message.rejected")]


# Groups


def test_a_tenant_spends_only_its_own_quota():
    pool = Bench(host("oak", cpu=9), BOTH, quota("research", max={"cpu": 2}), quota("web"))
    others = [task(f"x{n}", group=group) for n, group in enumerate(["web", "research", "research/mlops", "default"])]
    pool.send(by("ml", task("a"), task("b", group="research/ml/vision"), task("over"), others))
    pool.send(by("ml", job("j", part("p"), group="web")))
    assert pool.by_group() == {"research/ml": 1, "research/ml/vision": 1}
    assert pool.waiting == {"ml:over": "QUOTA_EXCEEDED"}
    assert reasons(pool) == ["FORBIDDEN"] * 5


def test_a_tenant_sets_no_quota_no_host_and_no_tenant_and_speaks_for_no_executor():
    pool = Bench(host("oak"), BOTH, by("ml", task("t")))
    theirs = [quota("research/ml"), host("mine"), tenant("ml", group="web"), adopt("a", on="oak"), sync("oak")]
    pool.send(by("ml", theirs, stopped("t"), crash("t", host_fault=True)))
    assert reasons(pool) == ["WRONG_TOPIC"] * 7
    assert {event["tenant"] for event in pool.of("message.rejected")} == {"ml"}


def test_one_tenant_cannot_fill_the_queue_for_another():
    pool = Bench(host("oak"), BOTH, policy(max_waiting=20))
    pool.send(by("ml", many(100, task, "t", cpu=2)))
    assert pool.send(by("web", task("waits", cpu=2))) == ["web:waits waits: NO_HOST_LARGE_ENOUGH"]
    assert set(reasons(pool)) == {"QUEUE_FULL"}


def test_a_tenant_cannot_fill_the_workers_memory_with_subgroups(monkeypatch):
    monkeypatch.setattr(limits, "TENANT_SUBGROUPS", 6)
    pool = Bench(host("oak", cpu=99), BOTH)
    pool.send(by("ml", [task(f"t{n}", group=f"research/ml/{n}/x") for n in range(9)]))
    assert sorted(pool.running) == ["ml:t0", "ml:t1", "ml:t2"]
    assert pool.send(by("ml", job("j", part("p"), group="research/ml/new"))) == ["rejected: QUEUE_FULL"]

    pool.send(by("ml", task("old", group="research/ml/1"), task("top")), by("web", task("other", group="web/new")))
    pool.send(by("ml", finish("t0"), task("later", group="research/ml/new")), task("ops", group="research/ml/ops/x"))
    assert {"ml:old", "ml:top", "web:other", "ml:later", "ops"} <= set(pool.running)
    assert thaw(freeze(pool.pool)).groups.by_path["research/ml"].subgroups == 7


@pytest.mark.parametrize(
    ("quotas", "asked", "given"),
    [([], 3600, 300), ([], 20, 20), ([quota("research", grace=900)], 3600, 900), ([quota("*", grace=5)], None, 5)],
)
def test_a_tenants_grace_is_at_most_five_minutes_unless_its_quota_gives_another(quotas, asked, given):
    pool = Bench(host("oak"), BOTH, quotas, by("ml", task("t", grace=asked)))
    assert pool.last("task.assigned")["grace"] == given


# Ids


def test_each_tenant_has_its_own_ids():
    pipeline = [job("build", part("w"), duration=10), task("test", after=["build"]), task("tidy", after_any=["test"])]
    pool = Bench(host("oak", cpu=9), BOTH, by("ml", pipeline), pipeline)
    pool.send(by("web", pipeline), at=5)
    pool.send(by("ml", cancel("test")), at=12)
    pool.wait(20)
    began = {event["id"]: (event["time"], event.get("tenant")) for event in pool.of("task.assigned")}
    assert began == {
        **{"build/w/0": (0, None), "test": (10, None)},
        **{"ml:build/w/0": (0, "ml"), "ml:test": (10, "ml"), "ml:tidy": (12, "ml")},
        **{"web:build/w/0": (5, "web"), "web:test": (15, "web")},
    }


def test_every_message_about_work_takes_the_tenants_ids():
    pool = Bench(host("oak", cpu=9), BOTH, by("ml", job("j", part("p")), task("t")))
    changes = [resize("j", name="p", count=2), update_job("j", priority=1), update_task("t", priority=1)]
    assert pool.send(by("ml", changes)) == ["ml:j/p/1 starts on oak", "ml:j is placed"]
    ended = pool.send(by("ml", finish("j/p/0"), cancel_job("j"), cancel("t")))
    assert ended == ["ml:j/p/0 ends: FINISHED", "ml:j/p/1 ends: CANCELLED", "ml:j ends", "ml:t ends: CANCELLED"]


def test_a_tenants_ids_may_be_as_long_as_anybodys():
    name, id = "n" * limits.TENANT_ID_BYTES, "i" * limits.ID_BYTES
    pool = Bench(host("oak"), tenant(name), by(name, job(id, part("p" * limits.NAME_BYTES))))
    (running,) = pool.running
    pool.send(sync("oak", executor="x", keeps={running: 1}), update_job(f"{name}:{id}", priority=1), finish(running))
    assert not pool.running and not reasons(pool)
    assert pool.send(by(name, task(id + "i"))) == ["rejected: TOO_LARGE"]


def test_a_tenant_cannot_reach_other_work_or_bar_its_ids():
    pool = Bench(host("oak", cpu=9), BOTH, by("web", task("site")), task("trusted"))
    reaching = [build(id) for build in (finish, cancel) for id in ("site", "web:site", "trusted", "later", "web:later")]
    pool.send(by("ml", task("spy", after=["web:site"]), reaching))
    pool.send(by("web", task("later")), task("later"))
    assert set(pool.running) == {"web:site", "trusted", "web:later", "later"}
    assert set(reasons(pool)) == {"UNKNOWN_ID"}
    assert pool.send(by("ml", task("later"))) == ["rejected: DUPLICATE_ID"]


def test_an_operator_can_cancel_a_tenants_work_and_the_tenant_is_told():
    pool = Bench(host("oak"), BOTH, by("web", task("site")))
    assert pool.send(cancel("web:site")) == ["web:site ends: CANCELLED"]
    assert pool.last("task.released")["tenant"] == "web"


def test_the_pools_own_topics_cannot_take_an_id_of_a_tenants_form():
    pool = Bench(host("oak", cpu=99), BOTH)
    pool.send(many(9, task, "t"), task("ml:t"), job("ml:j", part("p")), adopt("ml:a", on="oak"), task("nobody:t"))
    assert reasons(pool) == ["FORBIDDEN"] * 3
    assert "nobody:t" in pool.running


@pytest.mark.parametrize("has_ended", [False, True])
def test_work_that_had_an_id_of_its_form_before_the_tenant_was_set_is_not_its_own(has_ended):
    pool = Bench(host("oak", cpu=9), task("ml:t"), job("ml:j", part("p")))
    pool.send([finish("ml:t"), finish("ml:j/p/0")] * has_ended, BOTH)
    engine = Engine(thaw(freeze(pool.pool)))
    reaching = [finish("t"), cancel("t"), update_task("t", priority=1), cancel_job("j"), resize("j", name="p", count=0)]
    reaching += [update_job("j", priority=1), task("a", after=["t"]), task("b", after_any=["j"])]
    events = as_dicts(engine.run_round(batches(by("ml", reaching, task("t"))), 9).events)
    assert transcript(events) == ["rejected: UNKNOWN_ID"] * 8 + ["rejected: DUPLICATE_ID"]
    assert not any("state" in event or "ended" in event["message"] for event in events)


def test_one_tenants_endings_push_out_no_other_remembered_ids(monkeypatch):
    monkeypatch.setattr(limits, "ENDED_IDS", 10)
    pool = Bench(host("oak", cpu=9), BOTH, by("web", task("t", duration=1)), task("t", duration=1))
    pool.send(by("ml", many(100, cancel, "t")), at=5)
    for each in pool.pool, thaw(freeze(pool.pool)):
        assert set(each.ended.numbers) == {"t", "web:t", *(f"ml:t{n}" for n in range(92, 100))}
    assert pool.send(by("web", task("next", after=["t"]))) == ["web:next starts on oak"]


def test_names_that_tenants_make_up_use_up_none_of_the_pools():
    made_up = [
        task(
            f"t{n}",
            resources={f"r{n}": 1},
            require={f"l{n}": 1},
            tolerate=[f"t{n}"],
            rules=[rule("diversity", f"l{n}")],
        )
        for n in range(limits.LABEL_NAMES + 1)
    ]
    pool = Bench(host("oak"), BOTH, by("ml", made_up))
    pool.send(host("elm", seats=1, zone="a", taints=["loud"]), by("web", task("t", seats=1, tolerate=["loud"])))
    assert pool.running == {"web:t": "elm"}


# Rules


@pytest.mark.parametrize("other", [by("bio", task("t")), [task("t")]], ids=["another tenant", "the pool's own"])
def test_a_tenants_rules_bind_nobody_else_even_in_its_group(other):
    apart = {"rules": [rule("diversity", name="db")], "group": "research/ml"}
    pool = Bench(host("oak", cpu=9), BOTH, tenant("bio", group="research"), by("ml", many(2, task, "t", **apart)))
    pool.send([message | apart for message in other])
    assert len(pool.running) == 2
    assert pool.waiting == {"ml:t1": "RULES_UNSATISFIED"}


def test_a_tenant_cannot_enter_anothers_exclusive_host_by_naming_its_rule():
    alone = [rule("exclusivity", name="secret")]
    pool = Bench(host("oak", cpu=9), BOTH, tenant("bio", group="research/bio"), by("bio", task("t", rules=alone)))
    pool.send(by("ml", task("plain")), task("trusted"))
    assert pool.last("task.pending", "ml:plain")["hosts"]["blocked"] == {"rule:exclusivity": 1}
    assert pool.last("task.pending", "trusted")["hosts"]["blocked"] == {"rule:secret": 1}
    assert pool.send(by("ml", task("t", rules=alone))) == ["ml:t waits: RULES_UNSATISFIED"]


# Setting and deleting


def test_a_deleted_tenants_live_work_goes_on_as_its_user_and_it_can_send_no_more():
    pool = Bench(host("oak"), BOTH, by("ml", task("a"), task("b")))
    assert pool.send(untenant("ml"), by("ml", task("c"), cancel("a"))) == ["rejected: FORBIDDEN"] * 2
    engine = Engine(thaw(freeze(pool.pool)))
    released, assigned = as_dicts(engine.run_round(batches(finish("ml:a")), 9).events)
    assert (released["tenant"], assigned["tenant"], assigned["user"]) == ("ml", "ml", "mlsvc")
    assert pool.send(tenant("ml"), by("ml", cancel("b"))) == ["ml:b ends: CANCELLED"]


def test_deleted_tenants_are_forgotten_unless_they_have_work(monkeypatch):
    monkeypatch.setattr(limits, "TENANTS", 3)
    pool = Bench(BOTH, by("ml", task("t")), untenant("ml"))
    pool.send([(tenant(f"t{n}"), untenant(f"t{n}")) for n in range(20)], tenant("a"), tenant("b"), tenant("c"))
    assert "ml" in pool.pool.former_tenants and len(pool.pool.former_tenants) <= 3
    assert reasons(pool) == ["TOO_LARGE"]


# Finishes and failures


def test_a_finish_over_an_executors_head_is_an_order_to_stop():
    pool = Bench(host("oak"), sync("oak", executor="x"), BOTH, by("ml", task("t", grace=60)))
    pool.send(by("web", task("next", time_limit=5)), by("ml", finish("t")), at=1)
    assert pool.pool.tasks["web:next"].began == 61
    pool.send(stopped("ml:t"), at=3)
    assert pool.pool.tasks["web:next"].began == 3


def test_a_failure_over_an_executors_head_starts_no_second_attempt_beside_the_first():
    pool = Bench(many(2, host, "h"), sync("h0", executor="x"), BOTH, by("ml", task("t", grace=60, retries=1)))
    pool.send(by("ml", crash("t")), at=1)
    pool.wait(5)
    assert pool.last("task.assigned")["start_after"] == 61


def with_a_sick_host():
    pool = Bench(host("good"), host("sick"), BOTH, by("ml", many(99, task, "t")))
    run(pool, lambda id, on: on == "sick" and id.startswith("ml:"), until=20, host_fault=False)
    return pool


def test_a_tenants_failures_keep_its_own_work_off_a_host():
    pool = with_a_sick_host()
    run(pool, lambda _, on: on == "sick", until=1000)
    assert [event["time"] for event in pool.of("task.assigned") if event["host"] == "sick"] == [0, 2, 4, 6, 308, 910]
    assert pool.send(update("sick", state="ready")) == ["ml:t7 starts on sick"]


@pytest.mark.parametrize("other", [by("web", task("t")), task("t", group="research/ml")], ids=["tenant", "pool"])
def test_and_nobody_elses(other):
    pool = with_a_sick_host()
    for engine in Engine(thaw(freeze(pool.pool))), pool.engine:
        (event,) = engine.run_round(batches(other), 30).events
        assert (event.host, event.id.endswith("t")) == ("sick", True)


def test_nor_does_their_doubt_turn_others_away():
    pool = Bench(host("a", cpu=4), host("b", cpu=4), BOTH)
    for n in range(4):
        pool.send(by("ml", task(f"t{n}")))
        pool.send(by("ml", crash(f"t{n}")))
    for own, others in ("x", "y"), ("z", "w"):
        pool.send(by("ml", task(own)), task(others, group="research/ml"), by("web", task(own)))
        assert [pool.running[id] for id in (f"ml:{own}", others, f"web:{own}")] == ["b", "a", "a"]


# A round's steps


@pytest.mark.parametrize("timeout", [None, 0])
def test_a_tenants_hopeless_searches_hold_up_nobody_elses_work(timeout):
    engine = Engine(Pool())
    engine.run_round(batches(HOSTS, BOTH, by("web", task("running", cpu=5))), 0)
    hopeless = [job(f"j{n}", *in_racks_of_their_own(31), priority=n, timeout=timeout) for n in range(8)]
    for now, messages in enumerate([by("ml", hopeless), [], []], 1):
        events = engine.run_round(batches(messages, by("web", task(f"t{now}"))), now, bounded=True).events
        assert any(line.startswith(f"web:t{now} starts") for line in transcript(as_dicts(events)))
    assert engine.busy == (timeout is None)
    for _ in range(9):
        engine.run_round([], 3, bounded=True)
    assert not engine.busy
    assert all(line.reason for line in engine.lines())


def test_a_pool_that_is_catching_up_with_one_tenant_still_reads_the_others(monkeypatch):
    engine = Engine(Pool())
    engine.run_round(batches(host("oak"), BOTH, by("ml", many(500, task, "t", cpu=2, timeout=5))), 0)
    monkeypatch.setattr("allotd.engine.steps.ROUND_STEPS", 100)
    engine.run_round([], 5, bounded=True)
    events = engine.run_round(batches(by("web", task("t"))), 5, bounded=True).events
    assert "web:t starts on oak" in transcript(as_dicts(events)) and engine.busy


def test_short_batches_from_many_tenants_are_read_in_runs_and_placed_by_the_loop():
    engine = Engine(Pool())
    engine.run_round(batches(host("oak", cpu=999), many(30, tenant, "n")), 0)
    engine._admission._read_one = engine._placer._try = None
    engine.run_round(batches([by(f"n{n}", many(2, task, "t")) for n in range(30)]), 1)
    engine.run_round(batches([by(f"n{n}", task("u", after=["t1"], ack=True)) for n in range(30)]), 2)
    engine.run_round(batches([by(f"n{n}", finish("t0")) for n in range(30)]), 3)
    assert (engine.pool.table.running, engine.pool.table.waiting) == (30, 30)


# Traces and questions


def test_a_trace_is_on_every_event_about_its_work_and_on_no_other():
    traced = {"traceparent": TRACE, "ack": True, "retries": 1}
    pool = Bench(host("oak", cpu=2), task("t", **traced), job("j", part("p"), **traced), task("plain", duration=1))
    pool.send(crash("t"), resize("j", name="p", count=2), at=1)
    pool.wait(9)
    pool.send(cancel("t"), cancel_job("j"), task("reuses-a-row"))
    for event in pool.events:
        is_traced = event.get("id", "").startswith(("t", "j")) or event.get("source", {}).get("line") in (2, 3)
        assert event.get("traceparent") == (TRACE if is_traced else None), event


def test_a_trace_is_kept_in_snapshots_and_does_not_make_a_resubmission_other_work():
    pool = Bench(task("t", traceparent=TRACE), job("j", part("p"), traceparent=TRACE))
    engine = Engine(thaw(freeze(pool.pool)))
    again = batches(task("t"), job("j", part("p"), traceparent=TRACE[:-1] + "0"), host("oak", cpu=2))
    events = as_dicts(engine.run_round(again, 1).events)
    assert [event["same"] for event in events[:2]] == [True, True]
    assert [event["traceparent"] for event in events[3:]] == [TRACE] * 3


def test_a_question_changes_nothing_and_is_not_answered_by_the_engine():
    pool = Bench(BOTH)
    before = len(pool.events)
    pool.send(by("ml", {"type": "question", "anything": [1]}))
    assert len(pool.events) == before
    assert pool.send({"type": "question"}) == ["rejected: INVALID"]
