"""Configures, starts and stops the nodes of a Kafka cluster on loopback."""

import base64
import contextlib
import json
import os
import random
import re
import secrets
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from allotd.broker.java import KAFKA_VERSION, QUICK_START, BrokerError, MissingToolError, java_command
from allotd.broker.processes import ChildProcess, scratch_directory

HOST = "127.0.0.1"
START_SECONDS = 180
# Below the ports that systems give to outgoing connections, one of which could take a restarting node's.
UNTAKEN_PORTS = range(15_000, 32_000)
_handed_out: set[int] = set()


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    candidates = random.SystemRandom().sample(UNTAKEN_PORTS, 200)
    port = next(port for port in candidates if port not in _handed_out and is_free(port))
    _handed_out.add(port)
    return port


@dataclass(frozen=True)
class Listener:
    """A further listener on each node. `advertised_ports`, one for each node, sends its clients through a proxy."""

    name: str
    protocol: str = "PLAINTEXT"
    advertised_ports: Sequence[int] = ()


def small_cluster_properties(nodes: int) -> dict[str, object]:
    """Kafka's defaults suppose three large nodes."""
    replicas = min(nodes, 3)
    return {
        "offsets.topic.replication.factor": replicas,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": replicas // 2 + 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        "auto.create.topics.enable": "false",
    }


def _login_properties(name: str, password: str) -> dict[str, object]:
    """The controller cannot use SCRAM, whose users it has yet to load when the broker first logs in to it."""
    modules = "org.apache.kafka.common.security"
    own = secrets.token_hex(24)
    return {
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-512",
        "listener.name.plaintext.scram-sha-512.sasl.jaas.config": (
            f'{modules}.scram.ScramLoginModule required username="{name}" password="{password}";'
        ),
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.controller.plain.sasl.jaas.config": (
            f'{modules}.plain.PlainLoginModule required username="kafka" password="{own}" user_kafka="{own}";'
        ),
    }


class Broker:
    """Kafka for the length of a `with` block, at `address`. Nodes count from 0.

    Without `data`, what it stores is removed at the end. `quick=False` starts slower and runs faster.
    `scram_users` maps names to passwords, for SCRAM-SHA-256 and SCRAM-SHA-512. If it is `private`, every
    listener demands a login, and `address` takes only theirs.
    """

    ready_line = "Kafka Server started"

    def __init__(
        self,
        *,
        port: int | None = None,
        nodes: int = 1,
        data: Path | None = None,
        properties: Mapping[str, object] | None = None,
        listeners: Sequence[Listener] = (),
        scram_users: Mapping[str, str] | None = None,
        private: bool = False,
        quick: bool = True,
        version: str = KAFKA_VERSION,
    ) -> None:
        self.nodes = range(nodes)
        self.version = version
        self._data = data
        self._properties = small_cluster_properties(nodes) | dict(properties or {})
        protocol = "SASL_PLAINTEXT" if private else "PLAINTEXT"
        self._listeners = [Listener("PLAINTEXT", protocol), *listeners, Listener("CONTROLLER", protocol)]
        self._scram_users = scram_users or {}
        if private:
            self._properties |= _login_properties(*next(iter(self._scram_users.items())))
        self._flags = ["-Xmx1g", *(QUICK_START if quick else ())]
        self.ports = {listener.name: [free_port() for _ in self.nodes] for listener in self._listeners}
        if port:
            self.ports["PLAINTEXT"][0] = port
        self._servers: dict[int, ChildProcess] = {}
        self._cleanup = contextlib.ExitStack()

    @property
    def address(self) -> str:
        return self.address_of("PLAINTEXT")

    def address_of(self, listener_name: str) -> str:
        listener = next(listener for listener in self._listeners if listener.name == listener_name)
        return ",".join(f"{HOST}:{self._advertised_port(listener, node)}" for node in self.nodes)

    def __enter__(self) -> Self:
        try:
            self.directory = self._data or self._cleanup.enter_context(scratch_directory("allotd-kafka-"))
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            if self._data:
                self.stop()
            else:
                self.kill()

    def start(self, node: int | None = None, *, wait: bool = True) -> None:
        """Start a node that is down, or all that are, on the same ports and data."""
        for each in self._chosen(node):
            if each not in self._servers or not self._servers[each].running:
                self.kill(each)
                command = [*self._server_command(), str(self._settings_file(each))]
                self._servers[each] = ChildProcess(command, self._log_file(each))
        if wait:
            for each in self._chosen(node):
                _await_ready(self._servers[each], self.ready_line)

    def stop(self, node: int | None = None) -> None:
        """Shut down a node, or all, in good order."""
        for server in self._started(node):
            server.stop()

    def kill(self, node: int | None = None) -> None:
        for server in self._started(node):
            server.kill()

    def send_signal(self, node: int, number: int) -> None:
        self._servers[node].process.send_signal(number)

    def check_running(self) -> None:
        for server in self._servers.values():
            if not server.running:
                raise _failure("Kafka stopped", server)

    def _server_command(self) -> list[str]:
        return java_command("kafka.Kafka", version=self.version, flags=self._flags)

    def _chosen(self, node: int | None) -> Sequence[int]:
        return self.nodes if node is None else [node]

    def _started(self, node: int | None) -> list[ChildProcess]:
        return [self._servers[each] for each in self._chosen(node) if each in self._servers]

    def _advertised_port(self, listener: Listener, node: int) -> int:
        return (listener.advertised_ports or self.ports[listener.name])[node]

    def _store(self, node: int) -> Path:
        return self.directory.absolute() / f"node-{node}"

    def _settings_file(self, node: int) -> Path:
        return self._store(node).with_suffix(".properties")

    def _log_file(self, node: int) -> Path:
        return self._store(node).with_suffix(".log")

    def _prepare(self) -> None:
        port = self.ports["PLAINTEXT"][0]
        if not is_free(port):
            raise BrokerError(f"cannot listen on {HOST}:{port}: the port is in use")
        if "," in str(self._store(0)):
            raise BrokerError(f"Kafka cannot keep data in a path with a comma: {self.directory.absolute()}")
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            for node in self.nodes:
                lines = [f"{name}={_escaped(str(value))}\n" for name, value in self._settings(node).items()]
                self._settings_file(node).write_text("".join(lines))
        except OSError as error:
            raise BrokerError(f"cannot keep Kafka's data in {self.directory}: {error.strerror}") from error
        self._format([node for node in self.nodes if not (self._store(node) / "meta.properties").exists()])

    def _format(self, nodes: Sequence[int]) -> None:
        arguments = ["format", f"--cluster-id={base64.urlsafe_b64encode(os.urandom(16)).decode().rstrip('=')}"]
        for name, password in self._scram_users.items():
            arguments += [f"--add-scram=SCRAM-SHA-{bits}=[name={name},password={password}]" for bits in (256, 512)]
        *java, storage_tool = java_command("kafka.tools.StorageTool", version=self.version)
        # They go in a file, because every user of a machine can read a process's arguments.
        file = self.directory.absolute() / "format.arguments"
        file.write_text(" ".join(json.dumps(word, ensure_ascii=False) for word in [storage_tool, *arguments]))
        for node in nodes:
            command = [*java, f"@{file}", "-c", str(self._settings_file(node))]
            tool = ChildProcess(command, self._log_file(node))
            if tool.wait() != 0:
                raise _failure("Kafka could not format its storage", tool)

    def _settings(self, node: int) -> dict[str, object]:
        listeners = self._listeners
        return {
            "process.roles": "broker,controller",
            "node.id": node,
            "log.dirs": self._store(node),
            "controller.quorum.voters": ",".join(f"{n}@{HOST}:{self.ports['CONTROLLER'][n]}" for n in self.nodes),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": ",".join(f"{each.name}://{HOST}:{self.ports[each.name][node]}" for each in listeners),
            "advertised.listeners": ",".join(
                f"{each.name}://{HOST}:{self._advertised_port(each, node)}" for each in listeners
            ),
            "listener.security.protocol.map": ",".join(f"{each.name}:{each.protocol}" for each in listeners),
        } | self._properties


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1, with UTF-16 escapes."""
    return re.sub(r"[^ -\[\]-~]", _utf16_escape, value)


def _utf16_escape(character: re.Match[str]) -> str:
    return "".join(f"\\u{unit}" for unit in character[0].encode("utf-16-be").hex(" ", 2).split())


def _await_ready(server: ChildProcess, ready_line: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while ready_line not in server.output():
        if not server.running:
            raise _failure("Kafka did not start", server)
        if time.monotonic() > deadline:
            raise _failure(f"Kafka was not ready after {START_SECONDS} s", server)
        time.sleep(0.05)


def _failure(what: str, process: ChildProcess) -> BrokerError:
    output = process.output()
    if "UnsupportedClassVersionError" in output:
        return MissingToolError("Kafka needs Java 17 or later, and the `java` on PATH is older")
    causes = re.findall(r"^(?:Caused by: |Exception in thread \S+ )?[\w.]+(?:Exception|Error): (.+)", output, re.M)
    last_line = output.strip().rpartition("\n")[2]
    return BrokerError(f"{what}: {causes[-1] if causes else last_line}")
