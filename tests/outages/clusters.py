"""Clusters that the ordinary test broker cannot stand in for."""

import contextlib
import signal
import subprocess
from pathlib import Path

from confluent_kafka.admin import AdminClient

from allotd.broker import Broker, fetch_jars, free_port, java_command
from allotd.broker.cluster import HOST
from allotd.broker.processes import ChildProcess


class ZooKeeperBroker(Broker):
    """One broker in ZooKeeper mode, which Kafka has up to version 3.9."""

    ready_line = "[KafkaServer id=0] started"

    def _prepare(self):
        self._zookeeper_port = free_port()
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        command = java_command(main, version=self.version, flags=[*self._flags, "-Dzookeeper.admin.enableServer=false"])
        settings = self.directory / "zookeeper.properties"
        address = f"clientPortAddress={HOST}\nclientPort={self._zookeeper_port}"
        settings.write_text(f"dataDir={self.directory / 'zookeeper'}\n{address}\nforceSync=no\n")
        self._cleanup.callback(ChildProcess([*command, str(settings)], self.directory / "zookeeper.log").kill)
        super()._prepare()

    def _format(self, nodes):
        pass

    def _settings(self, node):
        return {
            "broker.id": node,
            "log.dirs": self._store(node),
            "listeners": f"PLAINTEXT://{HOST}:{self.ports['PLAINTEXT'][node]}",
            "zookeeper.connect": f"{HOST}:{self._zookeeper_port}",
            "zookeeper.connection.timeout.ms": 60_000,
        } | self._properties


class MovableBroker(Broker):
    def move_to(self, port):
        """Once it is stopped."""
        self.ports["PLAINTEXT"][0] = port
        self._prepare()


class StrictBroker(Broker):
    """Its policy lets a new topic have only the settings that StrictPolicy.java lists."""

    def __init__(self, classes: Path):
        source = Path(__file__).with_name("StrictPolicy.java")
        subprocess.run(["javac", "-proc:none", "-cp", f"{fetch_jars()}/*", "-d", classes, source], check=True)
        self._classes = classes
        super().__init__()

    def _format(self, nodes):
        super()._format(nodes)  # first, since the tool that does it would look for the class too
        with self._settings_file(0).open("a") as settings:
            settings.write("create.topic.policy.class.name=StrictPolicy\n")

    def _server_command(self):
        *java, class_path, main = super()._server_command()
        return [*java, f"{class_path}:{self._classes}", main]


@contextlib.contextmanager
def frozen(broker, node):
    broker.send_signal(node, signal.SIGSTOP)
    try:
        yield
    finally:
        broker.send_signal(node, signal.SIGCONT)


def topics_on(address):
    """As librdkafka sees them, without creating any."""
    with AdminClient({"bootstrap.servers": address, "log_level": 0}) as admin:
        return admin.list_topics(timeout=30).topics
