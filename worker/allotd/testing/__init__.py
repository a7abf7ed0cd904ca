"""Pytest fixtures for tests against a real broker and worker. In conftest.py: `pytest_plugins = ["allotd.testing"]`."""

from collections.abc import Iterator

import pytest

from allotd.testing.executor import PretendExecutor
from allotd.testing.kafka import running_kafka
from allotd.testing.pool import ScratchPool, ScratchTenant
from allotd.testing.worker import WorkerProcess

__all__ = [
    "PretendExecutor",
    "ScratchPool",
    "ScratchTenant",
    "WorkerProcess",
    "allotd_brokers",
    "allotd_idle_pool",
    "allotd_pool",
    "running_kafka",
]


@pytest.fixture(scope="session")
def allotd_brokers() -> Iterator[str]:
    """The address of a real Apache Kafka, shared by the whole test run."""
    with running_kafka() as address:
        yield address


@pytest.fixture
def allotd_idle_pool(allotd_brokers: str, tmp_path_factory: pytest.TempPathFactory) -> Iterator[ScratchPool]:
    """A pool that nobody has used, with no topics and no worker yet."""

    with ScratchPool(allotd_brokers, tmp_path_factory.mktemp("allotd")) as pool:
        yield pool
        # Pytest shows this only if the test failed.
        for worker in pool.workers:
            print(f"--- {worker.log} ---\n{worker.output()[-4000:]}")


@pytest.fixture
def allotd_pool(allotd_idle_pool: ScratchPool) -> ScratchPool:
    """A pool that nobody has used, whose worker is ready."""
    allotd_idle_pool.start_worker()
    return allotd_idle_pool
