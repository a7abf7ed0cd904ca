"""A pool says when some work had its main events, however long ago, and says nothing of ids that were never used."""

from collections import defaultdict

import pytest

from allotd.analysis import whereabouts
from allotd.analysis.queries import Source, answer
from allotd.answers.questions import AskExplain, AskWhereabouts
from allotd.engine.plugins import Plugins
from allotd.journal.snapshot import freeze, thaw
from allotd.messages import limits
from allotd.messages.work import job_of
from allotd.state.trails import MOST_MARKS
from tests.engine.kit import Bench, by, cancel, crash, finish, host, job, many, part, quota, stopped, task, tenant
from tests.engine.ordeal import Ordeal
from tests.seeds import seeds

DAY = 86_400
MAIN = ("assigned", "evicted", "released", "failed", "measured", "ended")


def spans_of(pool, id, asker=None):
    return answer(AskWhereabouts([id]), Source(pool, Plugins(), pool.time), asker).spans


def covers(spans, time):
    return any(start <= time <= end for start, end in spans)


def about(times):
    return [pytest.approx((time, time), abs=0.5) for time in times]


@pytest.mark.parametrize("seed", seeds(3))
def test_no_main_event_lies_outside_the_spans(seed):
    ordeal = Ordeal(seed, hosts=4)
    ordeal.traffic.now = 1.8e9
    ordeal.run(30)
    wanted, latest = defaultdict(list), {}
    for event in ordeal.events:
        kind, _, what = event["type"].partition(".")
        if kind in ("task", "job", "array"):
            id = event["id"]
            if what in MAIN:
                for name in (id, job_of(id), id.rpartition("/")[0] if "index" in event else None):
                    wanted[name].append(event)
            if what in (*MAIN, "pending"):
                latest[id] = event
    for id, event in latest.items():
        spans = spans_of(ordeal.pool, id)
        assert all(start > 0 for start, _ in spans), id
        assert [each for each in [*wanted[id], event] if not covers(spans, each["time"])] == [], (id, spans)


def test_a_long_life_is_a_few_short_spans():
    bench = Bench(host("h", cpu=1))
    bench.send(task("first"), task("long", retries=1), at=DAY)
    bench.send(finish("first"), at=2 * DAY)
    bench.send(crash("long"), at=3 * DAY)
    bench.wait(4 * DAY)
    again = bench.last("task.assigned", "long")["time"]
    bench.send(finish("long", attempt=2), at=5 * DAY)
    assert spans_of(bench.pool, "long") == about([DAY, 2 * DAY, 3 * DAY, again, 5 * DAY])
    assert spans_of(bench.pool, "first") == about([DAY, 2 * DAY])
    assert spans_of(bench.pool, "mistyped") == []


def test_what_a_stopped_attempt_had_used_is_found_even_after_its_grace():
    bench = Bench(host("h"), task("t", grace=1))
    bench.send(cancel("t"), at=10)
    bench.send(stopped("t", attempt=1, used={"cpu_seconds": 5}), at=100)
    assert covers(spans_of(bench.pool, "t"), bench.last("task.measured")["time"])


def test_one_failure_needs_no_marks_and_countless_ones_leave_the_start_unplaced():
    bench = Bench(host("h", cpu=2))
    bench.send(task("once"), task("often", retries=100))
    bench.send(crash("once"), at=10)
    for attempt in range(1, MOST_MARKS):
        bench.send(crash("often", attempt=attempt), at=attempt * 1_000)
    assert {id: len(marks) for id, marks in bench.pool.trails.marks.items()} == {"often": MOST_MARKS}
    assert spans_of(bench.pool, "once") == about([1, 10])
    spans = spans_of(bench.pool, "often")
    assert all(covers(spans, event["time"]) for event in bench.of("task.assigned", "often"))


def test_a_forgotten_id_is_looked_for_and_a_mistyped_one_is_not(monkeypatch):
    monkeypatch.setattr(limits, "ENDED_IDS", 100)
    bench = Bench(host("h", cpu=1))

    def use(prefix, count):
        bench.send(many(count, task, prefix))
        bench.send([cancel(f"{prefix}{n}") for n in range(count)])

    use("a", 100)
    use("b", 100)
    for pool in (bench.pool, thaw(freeze(bench.pool))):
        assert all(covers(spans_of(pool, f"a{n}"), 1) and covers(spans_of(pool, f"a{n}"), 2) for n in range(100))
        assert sum(bool(spans_of(pool, f"x{n}")) for n in range(100)) < 5
    for letter in "cdefghijklm":
        use(letter, 100)
    assert all(covers(spans_of(bench.pool, f"a{n}"), 2) for n in range(100))  # though their filter has gone


def test_a_tenant_learns_nothing_of_the_work_of_another():
    bench = Bench(host("h", cpu=9), quota("*"), tenant("ml"), tenant("web"))
    bench.send(by("web", task("t"), task("a/0", array={"size": 1}), task("open/0", array={})))
    bench.send(by("web", cancel("a/0"), cancel("open/0")))
    for id in ("t", "a", "open"):
        assert spans_of(bench.pool, id, "web") == spans_of(bench.pool, f"web:{id}") != []
        assert spans_of(bench.pool, id, "ml") == spans_of(bench.pool, f"web:{id}", "ml") == []


def test_a_leader_leaves_large_jobs_and_arrays_to_a_copy(monkeypatch):
    monkeypatch.setattr(whereabouts, "_QUICK_MEMBERS", 3)
    bench = Bench(host("h", cpu=1), task("t"), job("gang", part("p", 4)), job("pair", part("p", 2)))
    bench.send([task(f"{id}/{n}", array={}) for id in ("live", "over") for n in range(4)])
    bench.send([cancel(id) for id in ("gang", "pair", *(f"over/{n}" for n in range(4)))])
    in_leader = Source(bench.pool, Plugins(), bench.pool.time, holds_up_rounds=True)
    in_copy = Source(bench.pool, Plugins(), bench.pool.time)

    for question in map(AskWhereabouts, (["t"], ["pair"] * 9, ["over/1"], ["mistyped"])):
        assert answer(question, in_leader) == answer(question, in_copy)
    large = [AskWhereabouts(ids) for ids in (["live"], ["over"], ["gang"], list(map(str, range(99))))]
    for question in (*large, AskExplain("gang", with_command=True)):
        with pytest.raises(whereabouts.NotQuickError):
            answer(question, in_leader)
