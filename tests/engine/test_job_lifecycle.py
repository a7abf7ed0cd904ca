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
