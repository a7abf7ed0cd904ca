"""A worker on the log in memory, with its HTTP on a free port."""

import contextlib
from types import SimpleNamespace

from aiohttp.test_utils import TestClient, TestServer
from prometheus_client.parser import text_string_to_metric_families

from allotd.engine.plugins import Plugins
from allotd.messages.wire import topic_of
from allotd.runtime.http.access import PageAccess
from allotd.runtime.http.server import application
from allotd.runtime.questions.copies import Copies
from allotd.runtime.status import Status
from tests.runtime.sites import MemorySite, until


class Served:
    def __init__(self, site, running, client):
        self.site, self.running, self.status, self.client = site, running, running.status, client

    async def send(self, *messages):
        """Returns once all are answered."""
        for topic in ("quotas", "hosts", "tasks"):
            await self.site.send(topic, [m for m in messages if (topic_of(m["type"]) or "tasks") == topic])
        await settled(self.site)

    async def json(self, path, **query):
        response = await self.client.get(path, params=query)
        assert response.status == 200, await response.text()
        return await response.json()

    async def metrics(self):
        """By name and label values, such as ("allotd_hosts", "ready"). The pool's label is left out."""
        response = await self.client.get("/metrics")
        assert response.status == 200
        samples = [s for family in text_string_to_metric_families(await response.text()) for s in family.samples]
        assert all(s.labels["pool"] == "test" for s in samples if s.name.startswith("allotd_"))
        return {(s.name, *(v for k, v in sorted(s.labels.items()) if k != "pool")): s.value for s in samples}


async def settled(site):
    ends = await site.log.ends(["quotas", "hosts", "tasks"])
    leader = next(running for running in reversed(site.workers) if running.status.role == "leader")
    cursors = leader.worker._replica.journal.cursors
    await until(lambda: leader.status.committed and all(cursors[key].next >= end for key, end in ends.items()))


def _client_of(status, pool_name="test"):
    return TestClient(TestServer(application(status, pool_name, Plugins(), PageAccess(), Copies(status))))


@contextlib.asynccontextmanager
async def served(site=None, role="leader", **settings):
    async with contextlib.AsyncExitStack() as stack:
        site = site or await stack.enter_async_context(contextlib.aclosing(MemorySite()))
        running = site.start(**settings)
        client = await stack.enter_async_context(_client_of(running.status))
        await until(lambda: running.status.role == role)
        yield Served(site, running, client)


def served_bench(bench, pool_name="test"):
    """For a pool whose past takes days."""
    return served_status(Status(role="leader", pool=bench.pool, engine=bench.engine), pool_name)


@contextlib.asynccontextmanager
async def served_status(status, pool_name="test"):
    """It cannot be sent anything."""
    async with _client_of(status, pool_name) as client:
        yield Served(None, SimpleNamespace(status=status), client)
