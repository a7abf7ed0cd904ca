import os
import socket
import subprocess
import sys

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from allotd.broker import fetch_jars
from tests.broker.processes import eventually, processes_naming

BROKER = [sys.executable, "-m", "allotd", "broker"]


@pytest.fixture
def start():
    started = []

    def start(*arguments, **env):
        process = subprocess.Popen([*BROKER, "--port=0", *arguments], stdout=subprocess.PIPE, env=os.environ | env)
        started.append(process)
        return process, process.stdout.readline().decode().strip()

    yield start
    for process in started:
        process.kill()
        process.communicate()


def refusal(*arguments, **env):
    done = subprocess.run([*BROKER, *arguments], capture_output=True, text=True, env=os.environ | env, timeout=120)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    return line


def test_data_outlasts_a_restart_and_no_process_does(start, tmp_path):
    data = tmp_path / "données 数据"
    first, address = start("--data", data, "--set", "auto.create.topics.enable=true")
    producer = Producer({"bootstrap.servers": address})
    producer.produce("kept", b"hello")
    assert producer.flush(60) == 0
    del producer
    first.terminate()
    assert first.wait(60) == 0
    assert eventually(lambda: not processes_naming(tmp_path))

    _, address = start("--data", data)
    consumer = Consumer({"bootstrap.servers": address, "group.id": "reader", "enable.auto.commit": False})
    consumer.assign([TopicPartition("kept", 0, 0)])
    assert consumer.poll(60).value() == b"hello"
    consumer.close()


def test_kill_9_leaves_neither_process_nor_data(start, tmp_path):
    command, address = start(TMPDIR=str(tmp_path))
    assert address.startswith("127.0.0.1:")
    assert processes_naming(f"kafka.Kafka {tmp_path}")
    command.kill()
    assert eventually(lambda: not processes_naming(tmp_path) and not list(tmp_path.iterdir()))


def test_missing_java_is_named(tmp_path):
    assert "Java 17" in refusal("--port=0", PATH=str(tmp_path))


def test_old_java_is_named(tmp_path):
    fetch_jars()
    (tmp_path / "java").write_text("#!/bin/sh\necho java.lang.UnsupportedClassVersionError: kafka/Kafka; exit 1")
    (tmp_path / "java").chmod(0o755)
    assert "is older" in refusal("--port=0", PATH=str(tmp_path))


def test_missing_maven_is_named(tmp_path):
    (tmp_path / "java").touch(0o755)
    assert "`mvn` is not on PATH" in refusal("--port=0", PATH=str(tmp_path), XDG_CACHE_HOME=str(tmp_path))


def test_a_taken_port_is_named():
    fetch_jars()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"127.0.0.1:{port}: the port is in use" in refusal(f"--port={port}")


def test_a_bad_setting_is_named():
    fetch_jars()
    assert "num.partitions" in refusal("--port=0", "--set=num.partitions=many")
