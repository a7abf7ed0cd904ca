"""Arrays: their cap, their ending, and the work that comes after them."""

import random
from unittest.mock import patch

import pytest

from allotd.engine.engine import Engine
from allotd.engine.rounds import Conditions
from allotd.journal.snapshot import digest, freeze, thaw
from allotd.messages.arrays import read_indexes, write_indexes
from allotd.state.apply import apply_round
from allotd.state.pool import Pool
from tests.engine.kit import (
    Bench,
    as_dicts,
    batch,
    batches,
    by,
    cancel,
    crash,
    finish,
    host,
    policy,
    steps_in_a_round,
    stopped,
    task,
    tenant,
    update_task,
)
from tests.seeds import seeds


def array(id, size, at_once=None, indexes=None, **fields):
    indexes = range(size) if indexes is None else indexes
    return [task(f"{id}/{index}", array={"size": size, "at_once": at_once}, **fields) for index in indexes]


def test_a_cap_lets_one_task_in_for_each_that_ends():
    pool = Bench(host("oak", cpu=8))
    assert pool.send(array("s", 3, 2)) == ["s/2 waits: ARRAY_LIMIT", "s/0 starts on oak", "s/1 starts on oak"]
    assert [event["index"] for event in pool.of("task.assigned")] == [0, 1]
    assert pool.send(finish("s/1")) == ["s/1 ends: FINISHED", "s/2 starts on oak"]
    assert pool.send(finish("s/0"), crash("s/2"))[-1] == "s ends as an array: FAILED"
    ended = pool.last("array.ended")
    assert (ended["finished"], ended["failed"], ended["cancelled"]) == (2, 1, 0)


def test_a_task_keeps_its_place_through_a_retry():
    pool = Bench(host("oak", cpu=8), array("s", 2, 1, retries=1, retry_delay=5))
    assert pool.send(crash("s/0")) == ["s/0 leaves oak: FAILED", "s/0 waits: BACKOFF"]
    assert pool.wait(10) == ["s/0 starts on oak"]


def test_a_task_that_is_stopping_keeps_its_place_until_it_has_gone():
    pool = Bench(host("oak", cpu=8), array("s", 3, 1, grace=30))
    assert pool.send(cancel("s/0")) == ["s/0 ends: CANCELLED"]
    assert pool.send(stopped("s/0")) == ["s/1 starts on oak"]
    assert pool.send(cancel("s/1"), at=10) == ["s/1 ends: CANCELLED"]
    assert pool.wait(39) == []
    assert pool.wait(40) == ["s/2 starts on oak"]


def test_priority_orders_the_held_tasks_also_after_an_update():
    pool = Bench(host("oak", cpu=8), array("s", 4, 1))
    pool.send(update_task("s/3", priority=5), update_task("s/1", priority=-1))
    assert pool.send(finish("s/0"))[-1] == "s/3 starts on oak"
    assert pool.send(finish("s/3"))[-1] == "s/2 starts on oak"


def test_nothing_is_held_or_evicted_for_a_task_that_only_its_cap_keeps_waiting():
    pool = Bench(host("oak", cpu=2), policy(hold_after=10), task("low", preemptible=True))
    assert pool.send(array("s", 3, 1, priority=9)) == [
        "s/1 waits: ARRAY_LIMIT",
        "s/2 waits: ARRAY_LIMIT",
        "s/0 starts on oak",
    ]
    assert pool.wait(10_000) == []
    assert pool.send(finish("low"), task("next")) == ["low ends: FINISHED", "next starts on oak"]


def test_a_timeout_runs_only_from_when_a_task_is_let_in():
    pool = Bench(host("oak", cpu=1), array("s", 2, 1, timeout=5))
    assert pool.wait(100) == []
    assert pool.send(finish("s/0"), task("first", priority=1))[-1] == "s/1 waits: INSUFFICIENT_RESOURCES"
    assert (pool.wait(105), pool.wait(106)[0]) == ([], "s/1 fails: INSUFFICIENT_RESOURCES")
    assert pool.last("array.ended")["reason"] == "FAILED"


def test_work_after_an_array_waits_for_the_tasks_that_have_yet_to_arrive():
    pool = Bench(host("oak", cpu=8), array("s", 2, indexes=[0]), task("then", after=["s"]))
    assert pool.send(finish("s/0")) == ["s/0 ends: FINISHED"]
    assert pool.send(array("s", 2)) == ["rejected: DUPLICATE_ID", "s/1 starts on oak"]
    assert pool.last("message.rejected")["same"]
    assert pool.send(finish("s/1"))[1:] == ["s ends as an array: FINISHED", "then starts on oak"]
    assert pool.send(task("later", after=["s"])) == ["later starts on oak"]


def test_one_failure_dooms_what_is_after_the_array_once_that_has_ended():
    pool = Bench(host("oak", cpu=8), array("s", 2), task("then", after=["s"]), task("tidy", after_any=["s"]))
    assert pool.send(crash("s/0"))[-1] == "s/0 fails: FAILED"
    assert pool.send(finish("s/1"))[2:] == ["then fails: DEPENDENCY_FAILED", "tidy starts on oak"]


def test_a_capped_array_after_other_work_is_told_its_new_reason():
    pool = Bench(host("oak", cpu=8), task("first"), array("s", 2, 1, after=["first"]))
    assert pool.waiting == {"s/0": "DEPENDENCY", "s/1": "DEPENDENCY"}
    assert pool.send(finish("first"))[1:] == ["s/1 waits: ARRAY_LIMIT", "s/0 starts on oak"]


def test_cancelling_an_array_ends_it_whole_and_a_clean_up_waits_for_its_tasks_to_stop():
    pool = Bench(host("oak", cpu=8), array("s", 3, 1, [0, 1]), task("tidy", after_any=["s"]))
    assert pool.send(cancel("s"), array("s", 3, 1, [2])) == [
        "rejected: INVALID",
        "s/1 ends: CANCELLED",
        "s/0 ends: CANCELLED",
        "s ends as an array: CANCELLED",
        "tidy starts on oak",
    ]
    assert pool.send(stopped("s/0")) == ["tidy may start"]
    assert pool.send(array("s", 3, 1, [2])) == ["rejected: INVALID"]


def test_a_large_array_is_cancelled_over_several_rounds_and_none_of_it_starts():
    pool = Bench(host("oak", cpu=2), array("s", 3_000))
    with steps_in_a_round(500):
        pool.send(cancel("s"))
    assert len({event["round"] for event in pool.of("task.released")}) == 3
    assert (len(pool.of("task.assigned")), pool.last("array.ended")["cancelled"]) == (2, 3_000)


def test_an_array_with_no_size_is_only_a_cap():
    pool = Bench(host("oak", cpu=8), array("s", None, 1, [0]))
    assert pool.send(task("then", after=["s"])) == ["rejected: UNKNOWN_ID"]
    assert pool.send(finish("s/0")) == ["s/0 ends: FINISHED"]
    assert not pool.pool.arrays.by_id
    assert pool.send(array("s", None, 1, [1, 2])) == ["s/2 waits: ARRAY_LIMIT", "s/1 starts on oak"]


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (task("plain", array={"size": 2}), "needs an id such as"),
        (task("s/07", array={"size": 3, "at_once": 1}), "needs an id such as"),
        (task("z/0", array={"at_once": 0}), "array.at_once"),
        (task("s/2", array={"size": 3}), "has size 3 and at_once 1"),
        (task("s/2", array={"size": 3, "at_once": 1}, after=["s"]), "cannot end before"),
        (task("full/1", array={"size": 1}), "has all of its 1 tasks"),
        (task("t/0", array={"size": 1}), "is taken by other work"),
        (task("s"), "is taken by an array"),
        (update_task("s", priority=1), "that is an array"),
    ],
)
def test_what_does_not_fit_an_array_is_rejected(message, words):
    pool = Bench(host("oak", cpu=8), task("t"), array("s", 3, 1, [0, 1]), array("full", 1))
    pool.send(message)
    assert words in pool.last("message.rejected")["message"]


def test_each_tenant_has_its_own_arrays_and_its_own_limit_on_incomplete_ones():
    pool = Bench(host("oak", cpu=8), array("b:old", 2, indexes=[0]), tenant("a"), tenant("b"))
    pool.send(by("a", array("s", 3, 1, [0, 1])), by("b", array("s", 2, 2)))
    assert (set(pool.running), set(pool.waiting)) == ({"b:old/0", "a:s/0", "b:s/0", "b:s/1"}, {"a:s/1"})
    not_its_own = by("b", cancel("old"), task("x", after=["old"]), array("old", 2, indexes=[1]))
    assert pool.send(not_its_own) == ["rejected: UNKNOWN_ID", "rejected: UNKNOWN_ID", "rejected: INVALID"]
    with patch("allotd.messages.limits.INCOMPLETE_ARRAYS", 1):
        more = array("more", 2, indexes=[0])
        assert pool.send(by("a", more), by("b", more)) == ["rejected: TOO_LARGE", "b:more/0 starts on oak"]
    pool.send(by("b", cancel("s")))
    assert pool.last("array.ended")["tenant"] == "b"


def test_a_finish_takes_the_same_steps_in_a_large_array_as_in_a_small_one():
    def steps(size):
        pool = Bench(host("oak", cpu=8), array("s", size, 2))
        before = pool.engine.steps_spent
        assert pool.send(finish("s/0")) == ["s/0 ends: FINISHED", "s/2 starts on oak"]
        return pool.engine.steps_spent - before

    assert steps(3_000) == steps(4)


def _traffic(chance, pool, unsent):
    messages = [unsent.pop(0) for _ in range(min(chance.choice((0, 3, 12)), len(unsent)))]
    for id, live in sorted(pool.tasks.items()):
        tenants_id = id.removeprefix("ml:")
        if live.running and chance.random() < 0.5:
            messages.append(chance.choice((finish, finish, crash))(id, attempt=live.attempt))
        elif chance.random() < 0.06:
            changes = cancel(tenants_id), update_task(tenants_id, priority=chance.randrange(3))
            messages += by(live.tenant, chance.choice(changes)) if live.tenant else [chance.choice(changes)]
    messages += [stopped(id, attempt=attempt) for id, attempt in sorted(pool.stops.by_attempt) if chance.random() < 0.3]
    return messages + [cancel(id) for id in sorted(pool.arrays.by_id) if chance.random() < 0.01]


@pytest.mark.parametrize("seed", seeds(6))
def test_a_cap_is_never_passed_and_a_pool_that_is_reloaded_or_recovered_is_the_same(seed):
    chance = random.Random(seed)
    unsent = [
        *array("a", 20, 3, retries=1),
        *by("ml", array("a", 10, 2, grace=3)),
        *array("b", 12, 2, after_any=["a"]),
        *array("c", 8, after=["b"]),
        *array("d", None, 2, range(12), timeout=1),
    ]
    engine = Engine(Pool())
    recovered = Pool()
    messages = [host("oak", cpu=5), tenant("ml")]
    for time in range(70):
        reloaded = Engine(thaw(freeze(engine.pool)))
        decided = engine.run_round(batches(messages), float(time), Conditions(fresh=True))
        with patch("allotd.engine.admit.admission.may_be_in_a_run", return_value=False):
            assert as_dicts(reloaded.run_round(batches(messages), float(time)).events) == as_dicts(decided.events)
        apply_round(recovered, decided.delta)
        assert digest(recovered) == digest(engine.pool)
        for each in engine.pool.arrays.by_id.values():
            on_hosts = {id for id, member in each.members.items() if member.running}
            on_hosts.update(id for id, _ in engine.pool.stops.by_work.get(each.id, ()))
            assert len(on_hosts) <= (each.terms.at_once or 99)
        messages = _traffic(chance, engine.pool, unsent)
    engine.run_round([batch()], 100.0)
    assert not (unsent or engine.pool.arrays.by_id)


def test_indexes_are_read_as_slurm_writes_them():
    assert read_indexes("1, 3,5-7,6") == [1, 3, 5, 6, 7]
    assert read_indexes("0-15:4") == [0, 4, 8, 12]
    assert write_indexes([7, 1, 3, 5, 6]) == "1,3,5-7"
    for bad in ("", "7-5", "0-9:0", "-1", "1,,2", "a", "0-999999999999"):
        with pytest.raises(ValueError, match=r"index|tasks"):
            read_indexes(bad)
