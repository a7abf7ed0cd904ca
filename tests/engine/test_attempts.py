"""Attempts that fail, reach their limit, or are still stopping when the next is assigned."""

import pytest

from allotd.engine.engine import Engine
from allotd.engine.rounds import Conditions
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.kit import (
    Bench,
    adopt,
    crash,
    finish,
    host,
    job,
    many,
    part,
    quota,
    remove,
    resize,
    rule,
    task,
    update,
)

TWO_HOSTS = host("elm", cpu=4), host("oak", cpu=4)


def pauses(pool, id, runs):
    """Fails each attempt after so long a run. Returns for how long it waited each time."""
    found = []
    for seconds in runs:
        running = pool.last("task.assigned", id)
        pool.send(crash(id, attempt=running["attempt"]), at=running["time"] + seconds)
        pool.wait(running["time"] + seconds + 60)
        found.append(pool.last("task.assigned", id)["time"] - running["time"] - seconds)
    return found


# Failures


def test_a_failure_is_final_unless_attempts_were_given_and_hands_on_its_result():
    pool = Bench(host("oak"), task("a", group="lab"))
    assert pool.send(crash("a", result={"exit": 3})) == ["a leaves oak: FAILED", "a fails: FAILED"]
    assert [(event["group"], event["result"]) for event in pool.events[-2:]] == [("lab", {"exit": 3})] * 2


def test_the_last_attempt_that_fails_fails_the_task():
    pool = Bench(host("oak"), task("a", max_attempts=2))
    assert pool.send(crash("a")) == ["a leaves oak: FAILED", "a waits: BACKOFF"]
    assert pool.send(at=2) == ["a starts on oak"]
    assert pool.send(crash("a")) == ["rejected: STALE_ATTEMPT"]
    assert pool.send(crash("a", attempt=2)) == ["a leaves oak: FAILED", "a fails: FAILED"]


def test_the_pause_doubles_to_a_minute_and_starts_again_after_a_run_of_ten():
    pool = Bench(host("oak"), task("a", max_attempts=20))
    assert pauses(pool, "a", [100] * 8 + [599, 600, 100]) == [1, 2, 4, 8, 16, 32, 60, 60, 60, 1, 2]


def test_a_gangs_pause_doubles_too_whichever_rank_fails():
    pool = Bench(TWO_HOSTS, job("j", part("p", 2), restart="job", max_attempts=9))
    assert pauses(pool, "j/p/0", [100]) + pauses(pool, "j/p/1", [100, 100, 700]) == [1, 2, 4, 1]


def test_work_that_backs_off_leaves_its_room_to_others():
    pool = Bench(host("oak"), task("a", max_attempts=2), task("b"))
    assert pool.send(crash("a"))[-1] == "b starts on oak"
    assert pool.send() == ["a waits: INSUFFICIENT_RESOURCES"]


@pytest.mark.parametrize(
    "fields",
    [{}, {"prefer": {"host": "elm"}}, {"rules": [rule("diversity", name="db")]}],
    ids=["plain", "preference", "rule"],
)
def test_a_retry_goes_to_another_host(fields):
    pool = Bench(TWO_HOSTS, adopt("other", on="elm"), adopt("a", on="elm", max_attempts=2, **fields))
    pool.send(crash("a"))
    assert pool.send() == ["a starts on oak"]


def test_work_that_comes_back_has_its_old_place_in_the_queue():
    pool = Bench(host("oak", cpu=2), task("first", max_attempts=2), task("filler"), task("wide", cpu=2), task("last"))
    pool.send(crash("first"), task("urgent", priority=1), at=1)
    assert pool.send(finish("filler"), finish("urgent"), at=2)[2:4] == ["first starts on oak", "last starts on oak"]


def test_a_rank_that_fails_restarts_the_ranks_that_still_run():
    pool = Bench(host("oak", cpu=3), job("j", part("setup"), part("p", 2), restart="job", max_attempts=2))
    pool.send(finish("j/setup/0"))
    assert pool.send(crash("j/p/0")) == [
        "j/p/0 leaves oak: FAILED",
        "j/p/1 leaves oak: JOB_RESTART",
        "j waits: BACKOFF",
    ]
    assert pool.send() == ["j/p/0 starts on oak", "j/p/1 starts on oak", "j is placed"]
    assert pool.send(crash("j/p/1", attempt=2, result=9))[1:] == ["j/p/0 leaves oak: JOB_RESTART", "j fails: FAILED"]
    assert pool.last("job.failed")["result"] == 9


def test_two_ranks_that_fail_together_cost_one_attempt():
    pool = Bench(host("oak", cpu=2), job("j", part("p", 2), restart="job", max_attempts=2))
    assert pool.send(crash("j/p/0"), crash("j/p/1"))[-1] == "rejected: STALE_ATTEMPT"
    assert pool.send()[-1] == "j is placed"


def test_a_replica_fails_alone_and_its_job_says_so_at_the_end():
    pool = Bench(host("oak", cpu=2), job("j", part("p", 2)))
    assert pool.send(crash("j/p/0", result="oom")) == ["j/p/0 leaves oak: FAILED", "j/p/0 fails: FAILED"]
    assert pool.send(finish("j/p/1")) == ["j/p/1 ends: FINISHED", "j fails: FAILED"]
    assert pool.last("job.failed")["result"] == "oom"


# Time limits


def test_an_attempt_that_reaches_its_limit_is_not_tried_again():
    pool = Bench(host("oak"), task("a", time_limit=30, max_attempts=5), task("b"))
    assert pool.wait(29.9) == []
    assert pool.wait(30) == ["a leaves oak: TIME_LIMIT", "a fails: TIME_LIMIT", "b starts on oak"]


def test_a_duration_equal_to_the_limit_finishes():
    pool = Bench(host("oak"))
    pool.send(task("a", time_limit=0.2, duration=0.2), at=0.1)
    assert pool.wait(1) == ["a ends: FINISHED"]


def test_each_attempt_has_the_whole_limit_from_when_it_may_start():
    pool = Bench(TWO_HOSTS, adopt("a", on="elm", time_limit=100, preemptible=True, grace=20))
    pool.send(update("elm", state="draining"), at=50)
    assert pool.wait(169) == []
    assert pool.wait(170)[-1] == "a fails: TIME_LIMIT"


def test_a_replica_that_reaches_the_limit_fails_its_job():
    pool = Bench(many(3, host, "h"), job("j", part("p", 2), time_limit=100))
    pool.send(remove(pool.running["j/p/1"]), at=40)
    assert [line.rpartition(": ")[2] for line in pool.wait(100)] == ["TIME_LIMIT", "JOB_RESTART", "TIME_LIMIT"]
    assert (pool.pool.state_of("j"), pool.running) == ("ended", {})


def test_the_least_limit_above_a_group_is_its_default_and_its_most():
    pool = Bench(host("oak", cpu=9), quota("lab", time_limit=60), quota("lab/x", time_limit=90))
    pool.send(task("a", group="lab/x"), task("b", group="lab/x/y", time_limit=20))
    assert [event["time_limit"] for event in pool.of("task.assigned")] == [60, 20]
    assert pool.send(task("c", group="lab/x", time_limit=61)) == ["c waits: QUOTA_TOO_SMALL"]
    assert pool.send(quota("lab")) == ["c starts on oak"]


def test_a_new_limit_leaves_running_attempts_alone():
    pool = Bench(host("oak", cpu=2), quota("lab", time_limit=60), quota("shop"), task("a", group="lab"))
    pool.send(task("b", group="shop"))
    pool.send(quota("lab", time_limit=5), quota("shop", time_limit=5))
    assert (pool.wait(59), pool.wait(10_000)) == ([], ["a leaves oak: TIME_LIMIT", "a fails: TIME_LIMIT"])


def test_a_finish_that_was_sent_in_time_wins_though_it_is_read_late():
    def round(now, *messages, lag):
        return kit.transcript(kit.as_dicts(engine.run_round([kit.batch(*messages)], now, Conditions(lag=lag)).events))

    engine = Engine(Pool())
    round(0.0, host("oak", cpu=2), task("done", time_limit=30), task("hung", time_limit=30), lag=0)
    assert round(100.0, lag=75) == []
    assert round(101.0, finish("done"), lag=72) == ["done ends: FINISHED"]
    assert round(102.0, lag=72) == ["hung leaves oak: TIME_LIMIT", "hung fails: TIME_LIMIT"]


def test_so_does_one_that_is_behind_more_than_a_round_can_read():
    engine = Engine(Pool())
    engine.run_round([kit.batch(host("oak"), task("done", time_limit=30))], 0.0)
    messages = [*many(100, task, "t"), finish("done")]
    with kit.steps_in_a_round(20):
        while messages:
            offered = kit.batch(messages)
            offered.delays = [75.0] * len(messages)
            del messages[: engine.run_round([offered], 100.0, bounded=True).taken]
    assert engine.pool.ended.outcome("done") == "FINISHED"


# Grace


def start_after(pool, id):
    return pool.last("task.assigned", id).get("start_after")


def test_the_next_attempt_waits_for_the_rest_of_the_grace():
    pool = Bench(host("oak"), task("a", preemptible=True, grace=30))
    pool.send(task("boss", priority=1, duration=5), at=10)
    pool.wait(20)
    assert start_after(pool, "a") == 40
    pool.send(task("chief", priority=1, duration=30), at=50)
    pool.wait(90)
    assert start_after(pool, "a") is None


def test_an_attempt_on_a_lost_host_is_not_waited_for():
    pool = Bench(TWO_HOSTS, adopt("a", on="elm"))
    assert (pool.send(remove("elm"))[-1], start_after(pool, "a")) == ("a starts on oak", None)


def test_but_the_attempt_before_it_still_is():
    pool = Bench(TWO_HOSTS, adopt("a", on="elm", grace=60))
    pool.send(update("elm", state="draining"), at=10)
    pool.send(remove("oak"), host("ash"), at=20)
    assert (pool.running, start_after(pool, "a")) == ({"a": "ash"}, 70)


def test_a_gang_starts_again_together_once_all_ranks_have_stopped():
    pool = Bench(many(3, host, "h"), job("j", part("p", 2), restart="job", grace=15))
    pool.send(remove(pool.running["j/p/0"]), at=100)
    assert [start_after(pool, id) for id in pool.running] == [115, 115]


def test_an_index_that_is_added_again_waits_for_its_last_attempt():
    pool = Bench(TWO_HOSTS, job("j", part("p", 2)))
    pool.send(resize("j", name="p", count=1), at=5)
    pool.send(resize("j", name="p", count=3), at=6)
    assert [start_after(pool, id) for id in ("j/p/1", "j/p/2")] == [15, None]
