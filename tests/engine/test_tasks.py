"""A single task's life: its id, its amounts, its waiting and its end."""

import pytest

from tests.engine.kit import Bench, cancel, finish, host, many, remove, task, update


def test_the_smallest_request_still_takes_a_thousandth():
    pool = Bench(host("oak", cpu="3m"), many(4, task, "t", cpu=1e-9))
    assert pool.waiting == {"t3": "INSUFFICIENT_RESOURCES"}


def test_an_amount_is_the_same_however_it_is_spelt():
    spellings = ["1.5Gi", "1536Mi", "1.5 GiB", 1610612736, "1610612735001m"]
    pool = Bench(host("oak", memory="1Ti"), [task(f"t{n}", memory=memory) for n, memory in enumerate(spellings)])
    assert [event["resources"] for event in pool.of("task.assigned")] == [{"memory": 1610612736}] * 5


@pytest.mark.parametrize(
    ("message", "reason", "hint"),
    [
        ('{"type": "task.sub', "MALFORMED", ""),
        ('"text"', "MALFORMED", ""),
        ({"type": "task.start", "id": "a"}, "INVALID", "task.start"),
        (task("a", timeuot=5), "INVALID", "timeuot"),
        (task(""), "INVALID", "id"),
        (task("a", cpu=-2), "INVALID", "cpu"),
        (task("a", gpu=2.5), "INVALID", "gpu"),
        (task("a", memory="512m"), "INVALID", "512M"),
        (task("a", resources={"cores": 2}), "INVALID", "cpu"),
        (task("a", cpu=2**63), "TOO_LARGE", "cpu"),
    ],
)
def test_a_bad_message_is_answered_and_changes_nothing(message, reason, hint):
    pool = Bench(host("oak", cpu=3))
    assert pool.send(message, task("a", cpu=3)) == [f"rejected: {reason}", "a starts on oak"]
    assert pool.last("message.rejected")["source"]["line"] == 1
    assert hint in pool.last("message.rejected")["message"]


def test_an_id_is_used_once_and_a_retry_learns_its_state():
    def retry():
        assert pool.send(task("a")) == ["rejected: DUPLICATE_ID"]
        return pool.last("message.rejected", "a")["state"]

    pool = Bench(task("a"))
    assert retry() == "waiting"
    pool.send(host("oak", cpu=5))
    assert retry() == "running"
    pool.send(finish("a"))
    assert retry() == "ended"


def test_a_second_finish_frees_nothing_more():
    pool = Bench(host("oak", cpu=6), many(5, task, "t", cpu=2))
    assert pool.send(finish("t1"), finish("t1")) == ["t1 ends: FINISHED", "rejected: UNKNOWN_ID", "t3 starts on oak"]


def test_only_the_running_attempt_can_finish():
    pool = Bench(host("oak"), task("a"), task("b"))
    pool.send(remove("oak"), host("elm"))
    assert pool.send(finish("a"), finish("a", attempt=5), finish("b")) == ["rejected: STALE_ATTEMPT"] * 3
    assert pool.send(finish("a", attempt=2)) == ["a ends: FINISHED", "b starts on elm"]


def test_cancelled_work_does_not_start_when_room_comes():
    pool = Bench(many(2, task, "t"))
    assert pool.send(cancel("t0"), task("brief"), cancel("brief")) == ["t0 ends: CANCELLED", "brief ends: CANCELLED"]
    assert pool.send(host("oak", cpu=9)) == ["t1 starts on oak"]


def test_a_cancel_bars_an_id_that_has_not_come_yet_but_a_finish_does_not():
    pool = Bench(host("oak", cpu=9))
    assert pool.send(cancel("a"), finish("b")) == ["rejected: UNKNOWN_ID"] * 2
    assert pool.send(task("a"), task("b")) == ["rejected: DUPLICATE_ID", "b starts on oak"]


def test_meta_and_result_are_handed_on_untouched():
    meta, result = {"argv": ['say "så"', "木"], "big": 2**60 + 1, "unset": None}, [{"code": 137}, None]
    pool = Bench(host("oak"), task("größe 1", meta=meta))
    pool.send(finish("größe 1", result=result))
    assert (pool.last("task.assigned")["meta"], pool.last("task.released")["result"]) == (meta, result)


def test_a_timeout_fails_with_the_reason_and_its_details():
    pool = Bench(host("oak", cpu=3), task("a", cpu=3))
    assert pool.send(task("hasty", timeout=0), task("patient", cpu=4, timeout=12), at=3) == [
        "hasty fails: INSUFFICIENT_RESOURCES",
        "patient waits: NO_HOST_LARGE_ENOUGH",
    ]
    assert pool.wait(14.9) == []
    assert pool.wait(15) == ["patient fails: NO_HOST_LARGE_ENOUGH"]
    assert pool.last("task.failed")["hosts"]["only"] == {"resource:cpu": 1}


def test_a_timeout_counts_only_until_the_first_place():
    pool = Bench(task("a", timeout=5))
    assert pool.send(host("oak"), at=5) == ["a starts on oak"]
    assert pool.send(remove("oak"), at=6) == ["a leaves oak: HOST_LOST", "a waits: NO_MATCHING_HOST"]
    assert pool.wait(100) == []


def test_a_reason_is_given_once_and_again_only_when_it_changes():
    pool = Bench(host("oak", cpu=6), task("a", cpu=4), task("b", cpu=3))
    assert pool.send(task("c")) == ["c starts on oak"]
    assert pool.send(finish("c")) == ["c ends: FINISHED"]
    assert pool.send(update("oak", state="cordoned")) == ["b waits: NO_MATCHING_HOST"]
    assert pool.send(update("oak", state="ready")) == ["b waits: INSUFFICIENT_RESOURCES"]


def test_an_evicted_task_is_told_why_it_waits_even_if_the_reason_is_the_old_one():
    pool = Bench(task("a"))
    assert pool.opening == ["a waits: NO_MATCHING_HOST"]
    pool.send(host("oak"))
    assert pool.send(update("oak", state="down")) == ["a leaves oak: HOST_LOST", "a waits: NO_MATCHING_HOST"]


def test_a_task_evicted_from_its_last_attempt_fails():
    pool = Bench(host("ash"), host("elm"), host("oak"), task("a", max_attempts=2))
    assert pool.send(remove("ash")) == ["a leaves ash: HOST_LOST", "a starts on elm"]
    assert pool.send(remove("elm")) == ["a leaves elm: HOST_LOST", "a fails: HOST_LOST"]


def test_blocked_work_hides_nothing_behind_it():
    pool = Bench(host("oak", cpu=5), task("a", cpu=3))
    ahead = [task(f"big{n}", cpu=2.5 + n / 100, priority=9) for n in range(300)]
    pool.send(ahead, many(1500, task, "lost", require={"rack": "none"}), many(2, task, "small", cpu=2))
    assert pool.running.keys() == {"a", "small0"}
    assert pool.send(finish("small0")) == ["small0 ends: FINISHED", "small1 starts on oak"]


def test_hosts_are_counted_by_cause_and_by_sole_cause():
    pool = Bench(
        host("small", cpu=2, memory="9G", zone="n"),
        host("poor", cpu=2, memory="1G", zone="n", taints=["old"]),
        host("far", cpu=9, memory="9G", zone="s"),
        host("theirs", cpu=9, memory="9G", zone="n", reserved_for="shop"),
        host("shut", cpu=9, memory="1G", zone="n", state="cordoned"),
    )
    assert pool.send(task("a", cpu=3, memory="4G", require={"zone": "n"})) == ["a waits: NO_HOST_LARGE_ENOUGH"]
    assert pool.last("task.pending")["hosts"] == {
        "total": 5,
        "blocked": {
            "resource:cpu": 2,
            "resource:memory": 2,
            "label:zone": 1,
            "taint:old": 1,
            "reserved": 1,
            "state": 1,
        },
        "only": {"resource:cpu": 1, "label:zone": 1, "reserved": 1},
    }


def test_a_share_of_a_gpu_is_on_one_device_and_a_whole_one_needs_it_idle():
    pool = Bench(host("oak", gpu=3), many(3, task, "t", gpu=0.7))
    assert sorted(event["gpus"] for event in pool.of("task.assigned")) == [[0], [1], [2]]
    assert pool.send(task("half", gpu=0.5), task("whole", gpu=1), task("sliver", gpu=0.3)) == [
        "sliver starts on oak",
        "half waits: INSUFFICIENT_RESOURCES",
        "whole waits: INSUFFICIENT_RESOURCES",
    ]


def test_any_other_name_is_a_resource_too():
    pool = Bench(host("oak", cpu=9, seats=3), host("elm", cpu=9), many(4, task, "t", cpu=1, seats=1))
    assert pool.by_host() == {"oak": 3}
    assert pool.last("task.pending")["hosts"]["only"] == {"resource:seats": 2}
