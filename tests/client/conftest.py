import asyncio
import uuid

import pytest

from allotd.client import Client
from allotd.testing.pool import ScratchPool


@pytest.fixture(scope="module")
def pool(allotd_brokers, tmp_path_factory):
    """One worker for a module. Its tests keep apart by each having a host of its own."""
    with ScratchPool(allotd_brokers, tmp_path_factory.mktemp("logs")) as scratch:
        scratch.start_worker()
        yield scratch


@pytest.fixture
def connection(pool):
    return pool.connection


@pytest.fixture
async def client(connection):
    async with Client(connection) as opened:
        watchdog = asyncio.get_running_loop().call_later(90, lambda: [task.cancel() for task in asyncio.all_tasks()])
        yield opened
        watchdog.cancel()


@pytest.fixture
def name():
    return uuid.uuid4().hex[:8]
