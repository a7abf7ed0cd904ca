"""A job after its submission: announcements, resizes, restarts and its end."""

from tests.engine.kit import (
    Bench,
    cancel,
    cancel_job,
    finish,
    host,
    job,
    many,
    part,
    remove,
    resize,
    rule,
    task,
    update,
)

THREE = [host("ash"), host("elm"), host("oak")]


def test_a_job_starts_whole_and_is_announced_after_its_tasks():
    pool = Bench(host("ash"), host("elm"))
    assert pool.send(job("j", part("head"), part("hand", 2))) == ["j waits: INSUFFICIENT_RESOURCES"]
    assert pool.send(host("oak"))[3:] == ["j is placed"]
    where = pool.running
    assert pool.last("job.assigned")["hosts"] == {
        "head": [where["j/head/0"]],
        "hand": [where["j/hand/0"], where["j/hand/1"]],
    }


def test_a_job_ends_after_its_last_task():
    pool = Bench(THREE, job("j", part("p", 2)), job("k", part("p", 2, cpu=5)))
    assert pool.send(finish("j/p/1")) == ["j/p/1 ends: FINISHED"]
    assert pool.send(cancel("j/p/0")) == ["j/p/0 ends: CANCELLED", "j ends"]
    assert pool.send(cancel_job("k")) == ["k/p/0 ends: CANCELLED", "k/p/1 ends: CANCELLED", "k ends"]


def test_a_job_times_out_as_one():
    pool = Bench(THREE, job("j", part("p", 4), timeout=8))
    assert pool.wait(8) == ["j fails: INSUFFICIENT_RESOURCES"]
    assert pool.send(task("j/p/3"), host("fir")) == ["rejected: DUPLICATE_ID"]


def test_a_job_is_refused_if_one_of_its_tasks_ids_is_taken():
    pool = Bench(THREE, task("j/p/1"))
    assert pool.send(job("j", part("p", 2))) == ["rejected: INVALID"]
    assert pool.send(job("j", part("p", 1)), resize("j", name="p", count=2))[0] == "rejected: INVALID"


def test_growth_is_all_or_none_and_leaves_what_runs_alone():
    pool = Bench(THREE, job("j", part("p", 1)))
    assert pool.send(resize("j", name="p", count=4)) == ["j waits: INSUFFICIENT_RESOURCES"]
    assert pool.send(resize("j", name="p", count=3)) == [
        "j/p/3 ends: RESIZED",
        "j/p/1 starts on elm",
        "j/p/2 starts on oak",
        "j is placed",
    ]


def test_shrinking_takes_the_highest_indexes_and_a_job_of_nothing_ends():
    pool = Bench(THREE, job("j", part("p", 3)))
    assert pool.send(resize("j", name="p", count=1))[:2] == ["j/p/2 ends: RESIZED", "j/p/1 ends: RESIZED"]
    assert pool.send(resize("j", name="q", count=1)) == ["rejected: INVALID"]
    assert pool.send(resize("j", name="p", count=0)) == ["j/p/0 ends: RESIZED", "j ends"]


def test_an_index_that_comes_back_counts_its_attempts_on_unless_it_finished():
    pool = Bench(THREE, job("j", part("p", 3)))
    pool.send(finish("j/p/1"), resize("j", name="p", count=1))
    assert pool.send(resize("j", name="p", count=3)) == ["j/p/2 starts on elm", "j is placed"]
    assert pool.last("task.assigned")["attempt"] == 2
    assert pool.last("job.assigned")["hosts"] == {"p": ["ash", None, "elm"]}


def test_lost_tasks_come_back_one_by_one():
    pool = Bench(host("oak", cpu=4), job("j", part("p", 2, cpu=2)))
    assert pool.send(remove("oak"), host("elm", cpu=3))[2:] == [
        "j/p/0 starts on elm",
        "j is placed",
        "j/p/1 waits: INSUFFICIENT_RESOURCES",
    ]
    assert pool.last("job.assigned")["hosts"] == {"p": ["elm", None]}


def test_a_replacement_obeys_the_jobs_rules():
    pool = Bench(host("elm", cpu=9, zone="n"), host("oak", cpu=9, zone="s"))
    pool.send(job("j", part("p", 2, rules=[rule("diversity", "zone")])))
    assert pool.send(remove("oak"), host("ash", zone="n"))[1:] == ["j/p/1 waits: RULES_UNSATISFIED"]
    assert pool.send(host("fir", zone="w")) == ["j/p/1 starts on fir", "j is placed"]


def test_a_job_that_restarts_whole_loses_all_its_places_and_gets_them_together():
    pool = Bench(THREE, job("j", part("p", 3), restart="job"))
    assert pool.send(remove("elm")) == [
        "j/p/1 leaves elm: HOST_LOST",
        "j/p/0 leaves ash: JOB_RESTART",
        "j/p/2 leaves oak: JOB_RESTART",
        "j waits: INSUFFICIENT_RESOURCES",
    ]
    pool.send(host("fir"))
    assert pool.running == {"j/p/0": "ash", "j/p/1": "fir", "j/p/2": "oak"}


def test_and_is_drained_only_once_all_of_it_has_a_place():
    pool = Bench(host("elm"), host("oak"), job("j", part("p", 2), restart="job"))
    assert pool.send(update("elm", state="draining")) == []
    assert pool.send(host("ash")) == [
        "j/p/0 leaves elm: HOST_DRAINING",
        "j/p/1 leaves oak: JOB_RESTART",
        "j/p/0 starts on ash",
        "j/p/1 starts on oak",
        "j is placed",
    ]


def test_a_task_out_of_attempts_takes_its_job_with_it():
    pool = Bench(many(9, host, "h"), job("j", part("p", 2), max_attempts=1))
    assert pool.send(remove("h0")) == [
        "j/p/0 leaves h0: HOST_LOST",
        "j/p/1 leaves h1: JOB_RESTART",
        "j fails: HOST_LOST",
    ]
    assert not pool.pool.tasks


def _evicted_while_it_waits_to_grow():
    pool = Bench(host("oak", cpu=4), job("j", part("w", 2), preemptible=True))
    assert pool.send(resize("j", name="w", count=6)) == ["j waits: INSUFFICIENT_RESOURCES"]
    pool.send(task("urgent", cpu=4, priority=1))
    assert set(pool.running) == {"urgent"}
    return pool


def test_an_evicted_job_comes_back_without_the_growth_that_it_was_never_granted():
    pool = _evicted_while_it_waits_to_grow()
    assert "j waits: SEARCH_LIMIT" not in pool.send(finish("urgent"))
    assert (set(pool.running), pool.waiting) == ({"j/w/0", "j/w/1"}, {"j": "INSUFFICIENT_RESOURCES"})
    pool.send(host("elm", cpu=2))
    assert len(pool.running) == 6


def test_deferred_growth_follows_at_once_if_there_is_room_for_it():
    pool = _evicted_while_it_waits_to_grow()
    pool.send(host("elm", cpu=6))
    assert (len(pool.running), pool.waiting) == (7, {})


def test_deferred_growth_can_be_called_off_and_added_to():
    pool = _evicted_while_it_waits_to_grow()
    pool.send(resize("j", name="w", count=1), resize("j", name="w", count=5))
    pool.send(finish("urgent"))
    assert set(pool.running) == {"j/w/0"}
    pool.send(resize("j", name="w", count=4))
    assert len(pool.running) == 4


def test_growth_is_all_that_waits_once_the_tasks_that_had_run_are_cancelled():
    pool = _evicted_while_it_waits_to_grow()
    pool.send(cancel("j/w/0"), cancel("j/w/1"), finish("urgent"))
    assert set(pool.running) == {"j/w/2", "j/w/3", "j/w/4", "j/w/5"}


def test_a_gang_that_waits_to_grow_restarts_at_its_size_after_a_crash_or_a_lost_host():
    pool = Bench(THREE, job("j", part("w", 2), restart="job", max_attempts=5))
    pool.send(resize("j", name="w", count=9))
    pool.send(finish("j/w/0", failed=True))
    pool.wait(100)
    pool.send(remove(pool.running["j/w/1"]))
    assert [pool.last("task.assigned", id)["attempt"] for id in pool.running] == [3, 3]
