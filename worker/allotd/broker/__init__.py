"""Apache Kafka on loopback, run from its Maven artifacts."""

from allotd.broker.cluster import Broker, Listener, free_port
from allotd.broker.java import KAFKA_VERSION, BrokerError, MissingToolError, fetch_jars, java_command

__all__ = [
    "KAFKA_VERSION",
    "Broker",
    "BrokerError",
    "Listener",
    "MissingToolError",
    "fetch_jars",
    "free_port",
    "java_command",
]
