"""Changes of priority, acknowledgements, and telling a retry from a clash."""

import pytest

from tests.engine.kit import (
    Bench,
    cancel,
    cancel_job,
    finish,
    host,
    job,
    part,
    resize,
    task,
    update_job,
    update_task,
)


def same(pool, message):
    assert pool.send(message) == ["rejected: DUPLICATE_ID"]
    return pool.last("message.rejected").get("same")


def test_a_new_priority_moves_work_in_its_line():
    pool = Bench(host("oak"), task("a"), task("b"), task("c"), job("j", part("p")))
    assert pool.send(update_job("j", priority=1), update_task("b", priority=-1)) == []
    assert [event["type"] for event in pool.events[-2:]] == ["message.applied"] * 2
    assert [pool.send(finish(id))[-1] for id in ("a", "j/p/0", "c")] == [
        "j is placed",
        "c starts on oak",
        "b starts on oak",
    ]


@pytest.mark.parametrize("change", [update_task("b", priority=1), update_task("a", priority=-1)], ids=["up", "down"])
def test_a_new_priority_lets_work_preempt_at_once(change):
    pool = Bench(host("oak"), task("a", preemptible=True), task("b"))
    assert pool.send(change)[:2] == ["a leaves oak: PREEMPTED by b", "b starts on oak"]


def test_tasks_that_a_job_adds_later_have_its_new_priority():
    pool = Bench(host("oak", cpu=2), job("j", part("p")), task("low", preemptible=True, priority=1))
    pool.send(update_job("j", priority=2))
    assert pool.send(resize("j", name="p", count=2))[0] == "low leaves oak: PREEMPTED by j"


def test_only_live_work_as_a_whole_can_be_updated():
    pool = Bench(host("oak", cpu=2), task("a"), job("j", part("p")))
    pool.send(finish("a"))
    assert pool.send([update_task(id, priority=1) for id in ("a", "j", "j/p/0")]) == [
        "rejected: UNKNOWN_ID",
        "rejected: UNKNOWN_ID",
        "rejected: INVALID",
    ]


def test_a_retry_is_the_same_request_however_it_is_spelt_and_whatever_became_of_the_work():
    pool, again = (
        Bench(host("oak"), task("a", cpu=0.5, meta=[1])),
        task("a", cpu="500m", meta=[1], priority=0, ack=True),
    )
    assert same(pool, again) is True
    pool.send(update_task("a", priority=5))
    assert (same(pool, again), same(pool, again | {"priority": 5})) == (True, False)
    pool.send(finish("a"))
    assert same(pool, again) is True


@pytest.mark.parametrize(
    "other", [{"cpu": 2}, {"group": "lab"}, {"meta": "x"}, {"time_limit": 9}, {"after": ["b"]}, {"ports": 1}], ids=str
)
def test_any_difference_makes_it_other_work(other):
    pool = Bench(task("a"), task("b"))
    assert same(pool, task("a", **other)) is False
    pool.send(cancel("a"))
    assert same(pool, task("a", **other)) is False


def test_a_job_is_the_same_after_a_resize_and_never_the_same_as_a_task():
    pool = Bench(job("j", part("p", 2)))
    pool.send(resize("j", name="p", count=3))
    tries = job("j", part("p", 2)), job("j", part("p", 3)), task("j"), task("j/p/0")
    assert [same(pool, message) for message in tries] == [True, False, False, False]


def test_of_a_barred_id_it_is_not_known():
    pool = Bench()
    pool.send(cancel("a"))
    assert same(pool, task("a")) is None


def test_a_submission_is_acknowledged_only_if_it_asks_and_is_accepted():
    pool = Bench(task("a"), task("b", ack=True), job("j", part("p"), ack=True))
    pool.send(task("b", ack=True), resize("j", name="p", count=2, ack=True))
    assert [event["source"]["line"] for event in pool.of("message.applied")] == [2, 3, 2]


def test_a_job_says_how_it_ended():
    pool = Bench(host("oak", cpu=9), [job(id, part("p", 2)) for id in ("done", "dropped", "emptied")])
    pool.send(finish("done/p/0"), finish("done/p/1"), finish("dropped/p/0"))
    pool.send(cancel_job("dropped"), resize("emptied", name="p", count=0))
    assert [event["reason"] for event in pool.of("job.released")] == ["FINISHED", "CANCELLED", "CANCELLED"]
