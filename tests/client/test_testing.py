"""What `allotd.testing` gives users' own tests."""

import pytest

from allotd.client import RejectedError, SyncClient


def task(id, host, **fields):
    return {"type": "task.submit", "id": id, "resources": {"cpu": 1}, "require": {"host": host}, **fields}


def test_events_has_the_answer_to_all_that_was_sent(pool, name):
    pool.send({"type": "host.set", "id": name, "resources": {"cpu": 3}})
    for number in range(3):
        pool.send(task(f"{name}-{number}", name))
        assert (pool.events()[-1]["type"], pool.events()[-1]["id"]) == ("task.assigned", f"{name}-{number}")


def test_settling_without_a_worker_times_out(allotd_idle_pool):
    with pytest.raises(TimeoutError, match="had not read"):
        allotd_idle_pool.settle(timeout=0.3)


def test_a_rejection_fails_the_wait_unless_it_was_expected(pool, name):
    pool.send({"type": "host.set", "id": name, "resources": {"cpus": 1}}, task(name, name))
    with pytest.raises(RejectedError, match=r"INVALID.*cpus"):
        pool.wait_for("task.assigned", id=name, timeout=600)
    pool.send({"type": "task.cancel", "id": f"{name}-unknown"}, task(name, name), task(f"{name}-2", "none", timeout=1))
    pool.wait_for("message.rejected", id=f"{name}-unknown")
    assert pool.wait_for("task.failed", id=f"{name}-2")


def test_a_rejection_that_other_code_was_told_of_does_not(pool, name):
    with SyncClient(pool.connection, timeout=60) as client:
        assert not client.cancel(f"{name}-unknown")
        client.send(task(name, "none", timeout=1))
    assert pool.wait_for("task.failed", id=name)


def test_a_pretend_executor_can_take_the_blame_and_stops_at_once(pool, name):
    held = pool.start_executor(name, {"cpu": 1})
    pool.send(task(name, name, grace=3_600), task(f"{name}-after", name, after_any=[name]))
    held.finish(name, host_fault=True)
    pool.wait_for("task.assigned", id=name, attempt=2)
    pool.send({"type": "task.cancel", "id": name})
    assert pool.wait_for("task.ready", id=f"{name}-after")


def test_a_pretend_executor_runs_tasks_or_holds_them(pool, name):
    pool.start_executor(name, {"cpu": 1}, run=lambda task: 1 / task["meta"])
    held = pool.start_executor(f"{name}-held", {"cpu": 1}, labels={"rack": "a"})
    pool.send(task(f"{name}-a", name, meta=2), task(f"{name}-b", name, meta=0), task(f"{name}-c", f"{name}-held"))
    assert pool.wait_for("task.released", id=f"{name}-a")["result"] == 0.5
    assert pool.wait_for("task.failed", id=f"{name}-b")["result"] == {"error": "division by zero"}
    held.finish(f"{name}-c", "done")
    assert pool.wait_for("task.released", id=f"{name}-c")["result"] == "done"
    assert ([started["id"] for started in held.started], held.running) == ([f"{name}-c"], [])


def test_a_tenant_has_its_own_messages_and_events(pool, name):
    tenant = pool.add_tenant(name, group=name)
    executor = pool.start_executor(name, {name: 1})
    tenant.send({"type": "task.submit", "id": "t", "resources": {name: 1}, "meta": {"command": "true"}})
    assert [(event["type"], event["id"]) for event in tenant.events()] == [("task.assigned", "t")]
    executor.finish(f"{name}:t", "done")
    assert tenant.wait_for("task.released", id="t")["result"] == "done"
