"""What the page's lists and look-ups answer, on a leader and on a standby."""

import pytest

from tests.http.served import served
from tests.runtime.messages import finish, host, job, task, tasks
from tests.runtime.sites import until


@pytest.fixture(params=["leader", "standby"])
async def asked(request, worker):
    """Asks a worker in this role, once it has seen all that the leader did."""
    async with served(worker.site, role="standby") as standby:
        chosen = worker if request.param == "leader" else standby

        async def ask(path, **query):
            await until(lambda: chosen.status.pool.round >= worker.status.pool.round)
            return await chosen.json(f"/api/{path}", **query)

        yield ask


async def test_work_is_listed_by_group_reason_host_and_part_of_its_id(worker, asked):
    async def ids(path, **query):
        return [(row["id"], row.get("tasks", 1)) for row in (await asked(path, **query))["rows"]]

    await worker.send(host("oak", 3), job("db", 2, group="ml/store"), task("solo", group="mlops"))
    await worker.send(job("Gang", 2, group="ml"))
    await worker.send(task("huge", 9, group="ml/store"), task("next", group="mlops"))
    assert await ids("running", group="ml") == [("db", 2)]
    assert await ids("running", find="n/1") == [("db/n/1", 1)]
    assert sorted(await ids("running", host="oak")) == [("db/n/0", 1), ("db/n/1", 1), ("solo", 1)]
    assert await ids("waiting", group="ml") == [("Gang", 2), ("huge", 1)]
    assert await ids("waiting", reason="INSUFFICIENT_RESOURCES") == [("Gang", 2), ("next", 1)]
    assert await ids("waiting", find="gang/n/1") == [("Gang", 2)]
    assert [(await asked("waiting", most=most))["more"] for most in (2, 3)] == [True, False]


async def test_a_host_tells_what_left_it_even_after_that_has_ended(worker, asked):
    await worker.send(host("oak", 2), *tasks(2))
    await worker.send(host("elm", 1), {"type": "host.update", "id": "oak", "state": "down"})
    await worker.send(finish("t0", attempt=2))
    latest = (await asked("lookup", id="oak"))["departures"]["rows"]
    assert sorted((left["id"], left["reason"], left["next_host"], left["now"]) for left in latest) == [
        ("t0", "HOST_LOST", "elm", "FINISHED"),
        ("t1", "HOST_LOST", "elm", "running"),
    ]


@pytest.mark.parametrize("most", ["0", "1001", "many"])
async def test_a_list_of_no_sensible_length_is_refused(worker, most):
    assert (await worker.client.get("/api/running", params={"most": most})).status == 400


async def test_work_that_waits_for_other_work_is_counted_and_listed(worker, asked):
    await worker.send(host("oak", 1), task("first"), task("plain", 2))
    await worker.send(task("second", after=["first"]), job("gang", 2, after=["second"]))
    assert dict((await asked("overview"))["reasons"]) == {"DEPENDENCY": 3, "NO_HOST_LARGE_ENOUGH": 1}
    assert [row["id"] for row in (await asked("waiting", reason="DEPENDENCY"))["rows"]] == ["second", "gang"]
