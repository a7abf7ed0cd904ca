"""Work that starts after other work."""

from collections import Counter
from itertools import pairwise

import pytest

from allotd.engine import steps
from allotd.engine.engine import Engine
from allotd.engine.rounds import Batch
from allotd.messages.commands import SubmitTask, Terms
from allotd.messages.events import TaskAssigned
from allotd.state.pool import Pool
from tests.engine.kit import Bench, batch, cancel, cancel_job, crash, finish, host, job, part, policy, quota, task

OAK = host("oak", cpu=9)


def test_work_starts_in_the_round_in_which_the_last_of_its_dependencies_finishes():
    pool = Bench(OAK, task("a"), job("j", part("p", 2)), task("z", after=["a", "j"]))
    assert pool.waiting == {"z": "DEPENDENCY"}
    assert pool.send(finish("a"), finish("j/p/0")) == ["a ends: FINISHED", "j/p/0 ends: FINISHED"]
    assert pool.send(finish("j/p/1"))[1:] == ["j ends", "z starts on oak"]


def test_a_job_may_wait_for_one_task_of_another():
    pool = Bench(OAK, job("j", part("p", 2)), job("k", part("p"), after=["j/p/1"]))
    assert pool.send(finish("j/p/1"))[-1] == "k is placed"


def test_it_is_the_first_of_all_reasons():
    pool = Bench(OAK, quota("lab"), task("a", group="lab"), task("z", cpu=99, group="nobody", after=["a"]))
    assert pool.waiting == {"z": "DEPENDENCY"}
    assert pool.send(finish("a"))[1:] == ["z waits: NO_QUOTA"]


def test_meanwhile_its_timeout_does_not_run():
    pool = Bench(OAK, task("a"), task("z", cpu=99, timeout=10, after=["a"]))
    pool.send(finish("a"), at=500)
    assert (pool.wait(509), pool.wait(510)) == ([], ["z fails: NO_HOST_LARGE_ENOUGH"])


def test_nor_does_it_hold_anything():
    pool = Bench(policy(hold_after=10), OAK, task("a", time_limit=9_000), task("z", cpu=9, after=["a"], time_limit=5))
    assert pool.send(task("b"), at=8_000) == ["b starts on oak"]


def test_a_retry_of_a_dependency_is_not_its_failure():
    pool = Bench(OAK, task("a", max_attempts=2), task("z", after=["a"]))
    pool.send(crash("a"))
    pool.send()
    assert pool.send(finish("a", attempt=2))[1:] == ["z starts on oak"]


@pytest.mark.parametrize(
    ("first", "ending"),
    [
        (task("a"), [crash("a")]),
        (task("a"), [cancel("a")]),
        (task("a", time_limit=5), []),
        (task("a", cpu=99, timeout=5), []),
        (job("a", part("p", 2)), [cancel_job("a")]),
        (job("a", part("p", 2)), [crash("a/p/0"), finish("a/p/1")]),
    ],
    ids=["failed", "cancelled", "time limit", "timeout", "job cancelled", "replica failed"],
)
def test_any_other_end_runs_down_the_chain_at_once(first, ending):
    chain = job("b", part("p", 2), after=["a", "slow"]), task("c", after=["b"]), task("d", after=["b/p/0"])
    pool = Bench(OAK, task("slow"), first, chain)
    assert pool.send(ending, at=5)[-3:] == [f"{id} fails: DEPENDENCY_FAILED" for id in "bcd"]
    assert {event["time"] for event in pool.events[-3:]} == {5}


def test_what_has_ended_counts_as_it_ended():
    pool = Bench(OAK, task("good"), task("bad"))
    pool.send(finish("good"), crash("bad"))
    assert pool.send(task("y", after=["good"]), task("z", after=["good", "bad"])) == [
        "z fails: DEPENDENCY_FAILED",
        "y starts on oak",
    ]


@pytest.mark.parametrize("id", ["never", "barred", "z"])
def test_an_id_whose_end_cannot_be_known_is_refused_so_there_are_no_cycles(id):
    pool = Bench(OAK)
    pool.send(cancel("barred"))
    assert pool.send(task("z", after=[id])) == ["rejected: UNKNOWN_ID"]
    assert pool.send(task("z")) == ["z starts on oak"]


def test_cancelling_what_waits_leaves_its_dependency_alone():
    pool = Bench(OAK, task("a"), task("z", after=["a"]))
    assert pool.send(cancel("z"), finish("a")) == ["z ends: CANCELLED", "a ends: FINISHED"]


@pytest.mark.parametrize(("length", "step"), [(100_000, 1), (50_000, 10**9)], ids=["chain", "fan"])
def test_very_many_that_fail_hold_up_neither_a_round_nor_other_work(length, step):
    engine, first = Engine(Pool()), batch(OAK, task("t0"))
    request = first.commands[1].request
    chain = [SubmitTask(f"t{n}", "lab", request, Terms(after=(f"t{max(n - step, 0)}",))) for n in range(1, length + 1)]
    engine.run_round([first, Batch("test", None, [0] * length, chain)], 0.0)

    rounds = [engine.run_round([batch(crash("t0"), task("other"))], 1.0, bounded=True).events]
    assert engine.pool.state_of("other") == "running"
    while engine.busy:
        rounds.append(engine.run_round([], 1.0, bounded=True).events)
    assert max(map(len, rounds)) <= steps.ROUND_STEPS + 10
    assert (
        Counter(getattr(event, "reason", None) for events in rounds for event in events)["DEPENDENCY_FAILED"] == length
    )
    assert (list(engine.pool.tasks), engine.pool.dependents) == (["other"], {})


@pytest.mark.parametrize("cpu", [3, 1_000])
def test_a_flood_of_released_work_is_taken_on_over_rounds_and_keeps_its_order(cpu, monkeypatch):
    flood = [task(f"t{n}", after=["first"]) for n in range(500)]
    pool = Bench(host("oak", cpu=cpu), task("first"), flood, task("urgent", priority=1, after=["first"]))
    engine = pool.engine
    monkeypatch.setattr(steps, "ROUND_STEPS", 50)
    batches, started, in_lines = [batch([finish("first")])], [], [0]
    while batches or engine.busy:
        events = engine.run_round(batches, 1.0).events
        started += [event.id for event in events if isinstance(event, TaskAssigned)]
        in_lines.append(sum(map(len, engine.lines())))
        batches = []
    assert started == ["urgent", *(each["id"] for each in flood)][:cpu]
    assert max(now - before for before, now in pairwise(in_lines)) <= 2 * 50
    assert in_lines[-1] == 501 - len(started)
