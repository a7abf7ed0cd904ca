"""A tenant's commands reach no executor that might run them as another user."""

from tests.engine.kit import Bench, host, job, part, sync, task

ML = {"type": "tenant.set", "id": "ml", "user": "mlsvc"}
COMMAND = {"tenant": "ml", "meta": {"command": "id"}}


def test_only_an_executor_that_keeps_tenants_apart_gets_their_commands():
    pool = Bench(ML, host("h", cpu=8), sync("h", executor="old"))
    asks_for_it = {"require": {"allotd.tenants": "refused"}}
    gang = job("j", part("w", meta="x"), tenant="ml")
    pool.send(task("t", **COMMAND), task("u", **COMMAND, **asks_for_it), gang)
    pool.send(task("bare", tenant="ml"), task("trusted", meta={"command": "id"}))
    assert pool.running.keys() == {"ml:bare", "trusted"}

    pool.send(sync("h", executor="old", keeps_tenants_apart=True))
    assert pool.running.keys() == {"ml:bare", "trusted", "ml:t", "ml:u", "ml:j/w/0"}


def test_an_executor_that_does_not_is_not_told_of_those_placed_before_it_came():
    pool = Bench(ML, host("h"))
    pool.send(task("t", max_attempts=1, **COMMAND))
    assert pool.running == {"ml:t": "h"}

    pool.send(sync("h", executor="old"))
    assert pool.last("host.tasks")["tasks"] == [] and "ml:t" in pool.waiting
    pool.send(host("h", cpu=2), host("other"))
    assert pool.running == {"ml:t": "other"}
