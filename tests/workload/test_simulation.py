import pytest

from allotd.analysis.simulation import Simulation
from allotd.analysis.workload import WorkloadError
from allotd.engine.rounds import EngineFaultError
from tests.workload.running import host, run, say, seen, simulate, task


def test_lines_at_one_time_are_one_round():
    events = simulate(task("a"), host("h", 2), task("b", at=0.1234567), task("c", at=0.1234567))
    assert seen(events, "task.assigned", "id", "round", "time") == [("a", 1, 0), ("b", 2, 0.1234567)]
    assert seen(events, "task.pending", "id", "round") == [("c", 2)]


def test_durations_run_from_assignment_and_on_past_the_last_line():
    events = simulate(host("h", 1), *(task(f"t{n}", duration=0.1) for n in range(4)))
    assert seen(events, "task.assigned", "time") == [(0,), (0.1,), (0.2,), (0.3,)]
    assert seen(events, "task.released", "time", "reason")[-1] == (0.4, "FINISHED")


def test_a_duration_ends_before_the_lines_of_its_time_apply():
    events = simulate(host("h", 1), task("a", duration=5), task("b", timeout=0, at=5), task("a"))
    assert seen(events, "task.assigned", "id", "round") == [("a", 1), ("b", 2)]
    assert seen(events, "message.rejected", "state", "source") == [("ended", {"file": "file", "line": 4})]


def test_no_duration_at_all_never_turns_the_clock_back():
    events = simulate(host("h", 1, at=0.1234564), task("a", duration=0), task("b", duration=0))
    assert seen(events, "task.released", "id", "time") == [("a", 0.1234564), ("b", 0.1234564)]


def test_each_attempt_takes_the_whole_duration():
    events = simulate(host("a", 1), task("t", duration=10), host("b", 1, at=4), say("host.remove", "a"))
    assert seen(events, "task.released", "time", "host") == [(14, "b")]
    assert not seen(events, "message.rejected")


def test_a_rejected_submission_lends_its_duration_to_nobody():
    events = simulate(host("h", 2), task("a"), task("a", duration=1), task("b", duration=2), task("b", duration=1))
    assert seen(events, "task.released", "id", "time") == [("b", 2)]


def test_jobs_and_adopted_tasks_have_durations():
    job = say("job.submit", "j", tasks=[{"name": "n", "resources": {"cpu": 1}}], duration=10)
    adopted = task("old", type="task.adopt", host="h", duration=3)
    events = simulate(host("h", 4), job, adopted, say("job.resize", "j", name="n", count=2, at=5))
    assert seen(events, "task.released", "id", "time") == [("old", 3), ("j/n/0", 10), ("j/n/1", 15)]


def test_a_lease_falls_due_between_lines_but_does_not_keep_the_clock_running():
    start = host("h", 1, lease=30), task("t")
    assert not seen(simulate(*start), "task.evicted")
    assert seen(simulate(*start, task("late", at=100)), "task.evicted", "time") == [(30,)]
    events = simulate(*start, task("big", 9, timeout=50))
    assert (seen(events, "task.evicted", "time"), seen(events, "task.failed", "time")) == ([(30,)], [(50,)])


def test_the_duration_of_work_that_no_longer_runs_does_not_keep_the_clock_running():
    events = simulate(host("h", 2, lease=30), task("stays"), task("t", duration=99), say("task.cancel", "t", at=1))
    assert events[-1]["time"] == 1


def test_until_stops_at_a_time_and_the_run_can_go_on():
    simulation = Simulation("file")
    lines = host("h", 1), task("a", duration=5), task("b", duration=5), task("unread", at=6)
    assert seen(run(simulation, *lines, until=5), "task.assigned", "id") == [("a",), ("b",)]
    assert run(simulation, until=7) == [] and simulation.now == 7
    events = run(simulation, task("planned"))
    assert (seen(events, "task.pending", "time"), seen(events, "task.assigned", "time")) == ([(7,)], [(10,)])


def test_a_fault_of_the_engine_names_its_line():
    def fail(*_):
        raise EngineFaultError(1, None)

    simulation = Simulation("file")
    simulation.engine = type("Broken", (), {"run_round": fail, "next_deadline": lambda _: None})()
    with pytest.raises(WorkloadError, match="on line 3"):
        run(simulation, host("h", 1), b"\n", task("t"))
