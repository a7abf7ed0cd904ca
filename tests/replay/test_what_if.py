import pytest
from msgspec import structs

from allotd.analysis.replay.meter import Waits
from allotd.analysis.replay.settings import UnknownNameError
from allotd.analysis.workload import WorkloadError
from allotd.connection import CannotRunError
from tests.replay.histories import HOSTS, POLICY, QUOTAS, busy_history, compare, export, in_file, journal
from tests.runtime.messages import job, quota
from tests.runtime.virtual import virtually
from tests.workload.running import host, say, task, text


@pytest.fixture
def what_if(tmp_path):
    async def run(workload, *changes, start=None, id=None):
        (tmp_path / "workload").write_bytes(text(*workload))
        return await compare(in_file(tmp_path / "workload", start), *changes, id=id)

    return run


@pytest.mark.parametrize("seed", range(2))
@virtually
async def test_changes_that_change_nothing_give_no_difference(site, seed, tmp_path):
    await busy_history(site, seed, steps=25)
    path, middle = await export(await journal(site), tmp_path / "history"), (await site.events())[60]["time"]
    for source in (await journal(site), await journal(site, middle), in_file(path), in_file(path, middle)):
        for changes in ([], [*reversed(HOSTS), POLICY, *reversed(QUOTAS)]):
            found = await compare(source, *changes)
            assert (found.first_difference, found.guessed_lengths, found.unconfirmed_rounds) == (None, 0, 0)
            assert found.recorded == found.changed and found.recorded.waits.tasks > 20


@pytest.mark.parametrize("seed", range(4))
@virtually
async def test_work_that_a_change_does_not_touch_takes_the_same_course_by_its_lengths(site, seed):
    """A task that only the changes can place makes the courses part at once, so all others end by their lengths."""
    await site.log.create(await site.log.missing())
    await site.send("tasks", [task("odd", group="odd", tolerate=["odd"], resources={"odd": 1})])
    await busy_history(site, seed)
    found = await compare(await journal(site), quota("odd"), say("host.set", "odd", resources={"odd": 1}))
    assert found.first_difference is not None and found.changed.groups["odd"].never_started == 0
    then, now = found.recorded, found.changed
    assert (then.evictions, then.failures) == (now.evictions, now.failures)
    assert then.use["cpu"] == pytest.approx(now.use["cpu"], rel=0.001)
    for group in then.groups.keys() - {"odd"}:
        assert structs.astuple(then.groups[group]) == pytest.approx(structs.astuple(now.groups[group]), abs=0.01)


QUEUE = [
    host("oak", 2),
    quota("default", max={"cpu": 1}),
    task("a"),
    task("b"),
    task("c"),
    say("task.finish", "a", at=10),
    say("task.finish", "b", at=40),
    say("task.finish", "c", at=100),
]


async def test_each_task_runs_as_long_as_it_did_from_when_it_now_starts(what_if):
    found = await what_if(QUEUE, quota("default", max={"cpu": 2}))
    assert (found.recorded.waits, found.changed.waits) == (Waits(3, 0, 10, 40), Waits(3, 0, 0, 10))
    assert found.recorded.use == found.changed.use == {"cpu": 0.5}
    assert found.changed.timeline.use["cpu"][0] == 1 and found.changed.timeline.use["cpu"][-1] == 0


async def test_a_task_that_now_starts_later_is_not_ended_by_its_recorded_finish_or_cancel(what_if):
    for ending in ("task.finish", "task.cancel"):
        workload = [host("oak", 3), task("a"), task("b"), task("c"), say(ending, "a", at=10), say(ending, "b", at=15)]
        found = await what_if([*workload, say("task.finish", "c", at=50)], host("oak", 1))
        assert found.changed.waits == Waits(3, 0, 10, 25)


async def test_waits_are_counted_up_to_the_historys_end_in_both_courses(what_if):
    workload = [host("oak", 4, lease=15), *(task(f"t{n}", duration=10) for n in range(4)), task("never", cpu=9)]
    found = await what_if(workload, quota("default", max={"cpu": 1}))
    assert (found.recorded.waits, found.changed.waits) == (Waits(5, 1, 0, 10), Waits(5, 3, 10, 10))
    assert (found.late_tasks, found.changed.evictions, found.changed.use) == (2, {}, {"cpu": 0.25})


@pytest.mark.parametrize(("really", "changed"), [(2, 1), (1, 2)], ids=["delayed", "brought forward"])
async def test_a_change_is_not_blamed_for_a_time_limit_that_nobody_saw_reached(tmp_path, really, changed):
    first = task("first", time_limit=1_000, **({"duration": 90} if really == 1 else {}))
    workload = [host("oak", really), first, task("second", time_limit=150 if really == 2 else 50), host("x", 0, at=100)]
    (tmp_path / "workload").write_bytes(text(*workload))
    found = await compare(in_file(tmp_path / "workload", end=100), host("oak", changed))
    assert found.first_difference == 0 and found.changed.failures == found.changed.evictions == {}
    assert found.changed.waits.p95 <= 100


async def test_a_guessed_length_is_within_the_tasks_limit_but_a_new_limit_stops_what_really_ran_longer(what_if):
    workload = [host("oak", 1), task("a", duration=70), task("big", cpu=2, time_limit=5), host("x", 0, at=99)]
    assert (await what_if(workload, host("oak", 3))).changed.failures == {}
    workload = [host("oak", 1), task("service"), host("x", 0, at=99)]
    assert (await what_if(workload, quota("default", time_limit=20))).changed.failures == {"TIME_LIMIT": 1}


async def test_a_cancelled_job_runs_its_length_too(what_if):
    workload = [host("oak", 4), job("a", 2), job("b", 2, at=1), task("c", at=2, cpu=0.1, duration=1)]
    workload += [say("job.cancel", "a", at=10), say("job.cancel", "b", at=12), host("oak", 4, at=60)]
    found = await what_if(workload, host("oak", 2))
    assert (found.changed.waits.median, found.changed.waits.p95) == (9, 19)


async def test_the_file_wins_over_recorded_changes_to_the_same_things_only(what_if):
    workload = [
        host("oak", 1),
        {"type": "policy.set", "max_waiting": 0},
        quota("default", max={"cpu": 0}, at=1),
        say("host.remove", "oak"),
        task("a", cpu=2, at=2),
        say("host.update", "oak", state="down", at=3),
    ]
    changes = [host("oak", 2), quota("default"), {"type": "policy.set", "max_waiting": 5}]
    found = await what_if(workload, *changes)
    assert (found.recorded.failures, found.changed.failures) == ({"QUEUE_FULL": 1}, {})
    assert (found.changed.waits, found.changed.evictions) == (Waits(1, 0, 0, 0), {"HOST_LOST": 1})
    assert (await what_if(workload, *changes, say("host.update", "oak", state="ready"))).changed.evictions == {}


async def test_without_a_host_work_fails_by_reason_and_what_never_starts_counts_its_wait(what_if):
    workload = [host("oak", 1), host("elm", 1), task("a", duration=50), task("b", timeout=5, duration=1)]
    workload.append({**task("c", at=20, duration=1), "type": "task.adopt", "host": "elm"})
    found = await what_if(workload, say("host.remove", "elm"))
    assert (found.changed.failures, found.changed.waits) == ({"INSUFFICIENT_RESOURCES": 1}, Waits(3, 1, 5, 30))


async def test_a_task_that_never_ran_takes_its_stated_length_or_else_its_groups_median(what_if):
    workload = [host("oak", 1), task("a", duration=7), task("big", cpu=2, at=10), task("behind", cpu=2, at=11)]
    found = await what_if([*workload, host("oak", 1, at=99)], host("oak", 2))
    assert (found.changed.waits.p95, found.guessed_lengths) == (6, 2)
    workload[2]["duration"] = 30
    assert (await what_if([*workload, host("oak", 1, at=99)], host("oak", 2))).changed.waits.p95 == 29


async def test_a_quota_for_a_group_with_no_work_is_pointed_out(what_if):
    found = await what_if([*QUEUE, task("d", group="ml/vision")], quota("Default"), quota("ml"), quota("*"))
    assert found.idle_groups == ["Default"]


async def test_a_stretch_counts_from_its_start_and_its_running_tasks_end_on_time(what_if):
    found = await what_if(QUEUE, quota("default", max={"cpu": 2}), start=20)
    assert (found.recorded.waits, found.changed.waits) == (Waits(1, 0, 40, 40), Waits(1, 0, 20, 20))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (task("a"), "line 1: 'task.submit' is not a setting"),
        (quota("ml", maximum={}), "line 1, INVALID.*maximum"),
        (b"cpu: 4\n", "line 1, MALFORMED"),
        (quota("ml", at=5), "take no `at`"),
        ({"type": "policy.set", "weights": {"nonsense": 1}}, "no cost is named 'nonsense'"),
        (say("host.remove", "okk"), "has no host 'okk'"),
        (say("host.update", "okk", state="down"), "has no host 'okk'"),
        ({"type": "quota.delete", "group": "ml"}, "no quota for the group 'ml'"),
    ],
)
async def test_a_change_that_cannot_be_meant_is_refused(what_if, change, complaint):
    with pytest.raises((WorkloadError, UnknownNameError), match=complaint):
        await what_if(QUEUE, change)


async def test_from_a_time_the_changes_hold_from_just_that_time(what_if):
    workload = [*QUEUE[:4], say("task.finish", "a", at=1_000), say("task.finish", "b", at=2_000)]
    found = await what_if(workload, quota("default", max={"cpu": 2}), start=600)
    assert (found.start, found.first_difference) == (600, 600)
    assert (found.recorded.waits.median, found.changed.waits.median) == (1_000, 600)


async def test_one_task_is_followed_through_both_courses(what_if):
    workload = [*QUEUE[:4], say("task.finish", "a", at=10), say("task.finish", "b", at=30)]
    followed = (await what_if(workload, quota("default", max={"cpu": 2}), id="b")).followed
    then, now = ([(one.time, one.what) for one in course] for course in (followed.recorded, followed.changed))
    assert then == [(0, "submitted"), (0, "pending"), (10, "assigned"), (30, "released")]
    assert now == [(0, "submitted"), (0, "assigned"), (20, "released")]
    with pytest.raises(CannotRunError, match="no task or job 'z'"):
        await what_if(workload, id="z")


async def test_a_task_fails_as_often_as_it_did_from_when_it_now_starts(what_if):
    workload = [
        *QUEUE[:3],
        task("flaky", max_attempts=3),
        task("doomed", max_attempts=2),
        task("hangs", time_limit=50),
        say("task.finish", "a", at=100),
        say("task.finish", "flaky", failed=True, at=110),
        say("task.finish", "doomed", failed=True, at=115),
        say("task.finish", "flaky", attempt=2, at=135),
        say("task.finish", "doomed", attempt=2, failed=True, at=140),
    ]
    found = await what_if(workload, host("oak", 9), quota("default"), id="flaky")
    assert found.recorded.evictions == found.changed.evictions == {"FAILED": 3, "TIME_LIMIT": 1}
    assert found.recorded.failures == found.changed.failures == {"FAILED": 1, "TIME_LIMIT": 1}
    course = [(one.time, one.what) for one in found.followed.changed if one.what != "pending"]
    assert course == [(0, "submitted"), (0, "assigned"), (10, "evicted"), (11, "assigned"), (31, "released")]


async def test_the_new_settings_can_be_tried(what_if):
    found = await what_if(QUEUE, quota("default", max={"cpu": 1}, time_limit=20))
    assert (found.recorded.failures, found.changed.failures) == ({}, {"TIME_LIMIT": 2})
    found = await what_if(QUEUE, say("host.update", "oak", state="draining", down_at=50), start=20)
    assert (found.first_difference, found.changed.waits.never_started) == (40, 1)


async def test_a_task_that_was_cancelled_as_it_ran_still_fails_what_comes_after_it(what_if):
    workload = [*QUEUE[:4], task("next", after=["b"]), say("task.finish", "a", at=10), say("task.cancel", "b", at=30)]
    found = await what_if(workload, quota("default", max={"cpu": 2}))
    assert found.recorded.failures == found.changed.failures == {"DEPENDENCY_FAILED": 1}


async def test_a_quota_is_overridden_inside_a_change_of_several_settings(what_if):
    together = {"type": "config.change", "messages": [quota("default", max={"cpu": 1}), quota("other")]}
    workload = [host("oak", 2), together, task("a", duration=10), task("b", duration=10)]
    assert (await what_if(workload, quota("default", max={"cpu": 1}))).first_difference is None
    assert (await what_if(workload, quota("default", max={"cpu": 0}))).changed.waits.never_started == 2
