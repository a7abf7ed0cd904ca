"""Finds or starts the broker that a test run uses."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from allotd.broker import KAFKA_VERSION, Broker, free_port
from allotd.broker.cluster import HOST, START_SECONDS, small_cluster_properties

SOURCES = ("auto", "container", "maven")


@contextlib.contextmanager
def running_kafka() -> Iterator[str]:
    """The address of the broker at ALLOTD_TEST_BROKERS, or of a new one from the source in ALLOTD_TEST_KAFKA."""
    source = os.environ.get("ALLOTD_TEST_KAFKA") or "auto"
    if source not in SOURCES:
        raise ValueError(f"ALLOTD_TEST_KAFKA is {source!r}, and must be one of {', '.join(SOURCES)}")
    if address := os.environ.get("ALLOTD_TEST_BROKERS"):
        yield address
    elif source == "container" or (source == "auto" and container_engine_answers()):
        with _kafka_in_container(os.environ.get("ALLOTD_TEST_IMAGE") or f"apache/kafka:{KAFKA_VERSION}") as address:
            yield address
    else:
        with Broker() as broker:
            yield broker.address


def container_engine_answers() -> bool:
    try:
        from testcontainers.core.docker_client import DockerClient

        with contextlib.closing(DockerClient(timeout=10).client) as client:
            return bool(client.ping())
    except Exception:  # The library is optional, and each transport fails in its own way.
        return False


@contextlib.contextmanager
def _kafka_in_container(image: str) -> Iterator[str]:
    """testcontainers' own KafkaContainer takes only Confluent's images, and cannot run transactions."""
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(image)
    host, port = container.get_docker_client().host(), free_port()
    host = HOST if host == "localhost" else host
    properties = small_cluster_properties(nodes=1) | {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{HOST}:9093",
        "controller.listener.names": "CONTROLLER",
        "inter.broker.listener.name": "INSIDE",
        "listeners": f"OUTSIDE://0.0.0.0:9092,CONTROLLER://{HOST}:9093,INSIDE://{HOST}:9094",
        "advertised.listeners": f"OUTSIDE://{host}:{port},INSIDE://{HOST}:9094",
        "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT",
    }
    for name, value in properties.items():
        container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", str(value))
    # This broker asks for no password, so only a remote engine publishes it beyond loopback.
    published: Any = (HOST, port) if host == HOST else port
    container.ports["9092"] = published
    container.waiting_for(LogMessageWaitStrategy(Broker.ready_line).with_startup_timeout(START_SECONDS))
    with container:
        yield f"{host}:{port}"
