import random

import pytest

from allotd.analysis.explain import explain
from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from tests.engine.kit import Bench, crash, host, job, many, part, policy, quota, resize, started, task, update
from tests.seeds import seeds


def estimate(bench, id="w"):
    return explain(Finder(bench.pool, Plugins()), id).waiting.estimate


OLD = task("old", time_limit=100)
CASES = {
    "behind other waiting work": ([host("h", lease=5), OLD, many(3, task, "t", time_limit=50), task("w")], 250),
    "under a ceiling": ([host("h", cpu=9), quota("*", max={"cpu": 1}), OLD, task("w")], 100),
    "after a chain": ([host("h", cpu=9), OLD, task("t", after=["old"], time_limit=7), task("w", after=["t"])], 107),
    "a gang": ([many(2, host, "h"), OLD, task("t", time_limit=300), job("w", part("n", 2))], 300),
    "before maintenance": ([host("h"), OLD, update("h", state="draining", down_at=200), task("w", time_limit=99)], 100),
    "too late for that": (
        [host("h"), OLD, update("h", state="draining", down_at=200), task("w", time_limit=150)],
        "out of service",
    ),
    "behind work with no limit": ([host("h"), task("old"), task("w")], "no time limit"),
    "after work with no limit": ([host("h", cpu=9), task("old"), task("w", after=["old"])], "comes after"),
    "it times out": ([host("h"), OLD, task("w", timeout=50)], "time out"),
}


@pytest.mark.parametrize(("messages", "expected"), CASES.values(), ids=CASES)
def test_a_start_is_estimated_where_limits_allow_one(messages, expected):
    bench = Bench()
    for message in messages:
        bench.send(message, at=0)
    found = estimate(bench)
    assert found.start is None and expected in found.message if isinstance(expected, str) else found.start == expected


def test_a_pause_is_waited_out():
    bench = Bench(host("h"), task("w", retries=1, retry_delay=40))
    bench.send(crash("w"), at=10)
    assert estimate(bench).start == 50


def test_it_is_called_an_estimate_and_is_apart_from_a_holds_promise(allotd):
    file = allotd.file(policy(hold_after=1), host("h", cpu=2), task("old", time_limit=9_000), task("w", cpu=2))
    told = allotd("explain", "w", "--file", file, "--at", 5_000).stdout
    assert "it starts by 9,000 s" in told and "estimated start: 9,000 s" in told
    report = allotd.json("explain", "w", "--file", file, "--at", 5_000)
    assert report["starts_by"] == report["waiting"]["estimate"]["start"] == 9_000


def test_in_a_long_queue_the_front_of_each_line_is_followed(monkeypatch):
    monkeypatch.setattr("allotd.analysis.estimate.MOST_WAITING", 20)
    gangs = [job(f"j{n}", part("n", 2, gpu=1), time_limit=30) for n in range(30)]
    bench = Bench(host("h"), host("g", gpu=2), many(100, task, "t", time_limit=10), gangs)
    assert (estimate(bench, "t3").start, estimate(bench, "j1").start) == (30, 30)
    far_back = estimate(bench, "t99")
    assert far_back.start is None and 30 < far_back.not_before < 990


def test_a_brief_estimate_is_the_whole_one_or_says_how_to_get_that(monkeypatch):
    monkeypatch.setattr("allotd.analysis.estimate._BRIEF_WAITING", 20)
    bench = Bench(host("h"), many(100, task, "t", time_limit=10))
    near, far = (explain(bench.engine.finder, id, brief=True).waiting.estimate for id in ("t3", "t99"))
    assert near == estimate(bench, "t3")
    assert far.start is None and "--estimate" in far.message and 0 < far.not_before < estimate(bench, "t99").start
    bench.send([task(f"unlike{n}", cpu=n / 100) for n in range(1, 30)])
    assert "--estimate" in explain(bench.engine.finder, "t3", brief=True).waiting.estimate.message


def test_a_line_whose_front_times_out_in_the_copy_is_not_taken_for_empty(monkeypatch):
    monkeypatch.setattr("allotd.analysis.estimate.MOST_WAITING", 20)
    bench = Bench(host("h"), OLD, many(30, task, "hasty", timeout=10), many(30, task, "t", time_limit=10))
    assert estimate(bench, "t29").start is None


def test_the_run_has_a_budget(monkeypatch):
    monkeypatch.setattr("allotd.analysis.estimate.STEPS", 1_000)
    found = estimate(Bench(host("h"), many(100, task, "t", time_limit=10)), "t99")
    assert found.start is None and 0 < found.not_before < 990


def test_the_budget_counts_the_lines_that_each_round_looks_over(monkeypatch):
    monkeypatch.setattr("allotd.analysis.estimate.STEPS", 3_000)
    queue = [host("h"), many(20, task, "t", time_limit=10)]
    assert estimate(Bench(*queue), "t19").start == 190
    unlike = [task(f"large{n}", cpu=2 + n) for n in range(100)]
    assert estimate(Bench(*queue, *unlike), "t19").not_before < 190


@pytest.mark.parametrize("seed", seeds(5))
def test_it_comes_true_if_tasks_run_to_their_limits_and_nothing_arrives(seed):
    draw = random.Random(seed)
    bench = Bench(policy(hold_after=60), many(4, host, "h", cpu=4), quota("a", max={"cpu": 10}), quota("b", weight=2))
    for n in range(25):
        seconds = draw.randint(50, 900) + draw.random()
        terms = {"group": draw.choice("ab"), "priority": draw.randrange(2), "time_limit": seconds, "duration": seconds}
        wide = job(f"t{n}", part("n", draw.randint(2, 3), cpu=3), **terms)
        bench.send(wide if draw.random() < 0.3 else task(f"t{n}", cpu=draw.randint(1, 4), **terms))
    expected = {id: estimate(bench, id).start for id in list(bench.waiting)[::3]}
    bench.wait(20_000)
    really = {id: started(bench, id if bench.of("task.assigned", id) else f"{id}/n/0") for id in expected}
    assert expected and really == pytest.approx(expected)


def test_growth_that_is_deferred_is_not_promised_its_jobs_start():
    bench = Bench(host("h", cpu=4), job("j", part("w", 2), preemptible=True))
    bench.send(resize("j", name="w", count=9))
    bench.send(task("urgent", cpu=4, priority=1, time_limit=6_000))
    bench.wait(700)
    old, new = (explain(bench.engine.finder, id) for id in ("j/w/0", "j/w/7"))
    assert old.starts_by and old.waiting.estimate.start
    assert (new.starts_by, new.waiting.estimate.start) == (None, None)
