"""The tests that depend on how Kafka behaves, on each version that allotd is said to work with."""

import os
import subprocess
import sys

import pytest

from allotd.broker import KAFKA_VERSION, Broker
from tests.outages.clusters import ZooKeeperBroker

CLUSTERS = {
    "2.8.2 with ZooKeeper": lambda: ZooKeeperBroker(version="2.8.2"),
    "3.9.1 with ZooKeeper": lambda: ZooKeeperBroker(version="3.9.1"),
    "3.9.1": lambda: Broker(version="3.9.1"),
    KAFKA_VERSION: Broker,
}
TESTS = [
    "tests/kafka/test_trouble.py",
    *(f"tests/runtime/test_{name}.py" for name in ("log", "gaps", "rounds", "history")),
    *(f"tests/client/test_{name}.py" for name in ("client", "events", "executor")),
]


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_the_worker_and_the_client_work_on(cluster):
    with CLUSTERS[cluster]() as broker:
        environment = os.environ | {"ALLOTD_TEST_BROKERS": broker.address}
        assert (
            subprocess.run(
                [sys.executable, "-m", "pytest", "-q", "-k", "not memory", *TESTS], env=environment
            ).returncode
            == 0
        )
