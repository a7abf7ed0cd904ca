"""`allotd dev`, as a process of a user with a directory of its own."""

import asyncio
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import ExitStack

import psutil
import pytest
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.admin import DescribeConfigsRequest
from click.testing import CliRunner

from allotd.agent.processes import is_alive
from allotd.broker import free_port
from allotd.cli.main import main
from allotd.connection import dev_connection, dev_directory, read_dev_settings

DEV = [sys.executable, "-m", "allotd", "dev"]


@pytest.fixture(autouse=True)
def own_user(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "my state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("ALLOTD_BROKERS", raising=False)
    monkeypatch.setattr("allotd.logs.set_up", lambda level, format: None)


def allotd(*words, status=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Dev:
    """It has a terminal of its own."""

    def __init__(self, stack):
        self.page_port = free_port()
        self.terminal, inner = pty.openpty()
        words = [*DEV, "--resources", '{"cpu":8}', "--page-port", str(self.page_port)]
        self.process = subprocess.Popen(["setsid", "--ctty", *words], stdin=inner, stdout=inner, stderr=inner)
        os.close(inner)
        stack.callback(self.process.wait)
        stack.callback(self.process.terminate)
        self.shown = ""
        while "is ready" not in self.shown:
            self.shown += os.read(self.terminal, 4096).decode()
            assert "Error" not in self.shown, self.shown

    def descendants(self):
        return [each for each in psutil.Process(self.process.pid).children(recursive=True) if is_alive(each.pid)]

    def page_status(self, path, password=""):
        logins = urllib.request.HTTPPasswordMgrWithPriorAuth()
        url = f"http://127.0.0.1:{self.page_port}{path}"
        logins.add_password(None, url, "me", password, is_authenticated=True)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPBasicAuthHandler(logins)
        )
        try:
            return opener.open(url).status
        except urllib.error.HTTPError as error:
            return error.code


async def answers_without_a_login(port):
    connection = await create_conn("127.0.0.1", port)
    try:
        await connection.send(DescribeConfigsRequest([]))
    except KafkaConnectionError:
        return False
    finally:
        connection.close()
    return True


def check_that_it_is_private(dev):
    settings, processes = read_dev_settings(), dev.descendants()
    assert dev_directory().stat().st_mode & 0o077 == 0
    for process in processes:
        assert not any(settings[name] in " ".join(process.cmdline()) for name in ("sasl_password", "page_password"))
    listening = {each.laddr for process in processes for each in process.net_connections() if each.status == "LISTEN"}
    assert len(listening) == 3 and all(address.ip.endswith("127.0.0.1") for address in listening)
    for port in {address.port for address in listening} - {dev.page_port}:
        assert not asyncio.run(answers_without_a_login(port))
    password = re.search(r"the password (\w+)", dev.shown)[1]
    for path in ("/", "/api/overview", "/metrics"):
        assert (dev.page_status(path), dev.page_status(path, password)) == (401, 200)


@pytest.mark.integration
def test_it_is_private_ends_all_that_it_started_and_keeps_its_pool(tmp_path):
    starts = tmp_path / "starts"
    starts.touch()
    with ExitStack() as stack:
        dev = Dev(stack)
        assert allotd("submit", "--id", "first", "--wait", "--", "echo", "hello").startswith("hello\n")
        check_that_it_is_private(dev)
        assert f"running already, as process {dev.process.pid}" in allotd("dev", status=2)

        allotd("hosts", "--brokers", dev_connection().brokers)
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            elsewhere = f"127.0.0.1:{closed.getsockname()[1]}"
            assert elsewhere in allotd("hosts", "--brokers", elsewhere, status=2)

        leaves_a_daemon = f"(setsid sleep 600 &); echo >> {starts}; sleep 600"
        for number in range(6):
            allotd("submit", "--id", f"long-{number}", "--", "sh", "-c", leaves_a_daemon)
        until(lambda: len(starts.read_text()) == 6)
        started = dev.descendants()
        dev.process.kill()

        again = Dev(stack)  # it has to wait for the first one's end
        assert not [process for process in started if is_alive(process.pid)]
        until(lambda: len(starts.read_text()) == 12)
        assert "finished" in allotd("explain", "first")
        assert [host["state"] for host in json.loads(allotd("hosts", "--json"))["hosts"]] == ["ready"]

        started = again.descendants()
        os.close(again.terminal)
        assert again.process.wait() == -signal.SIGHUP
        until(lambda: not [process for process in started if is_alive(process.pid)])
        assert "allotd dev" in allotd("hosts", status=2)
        os.close(dev.terminal)


@pytest.mark.parametrize("flag", ["--port", "--page-port"])
def test_a_port_that_is_taken_is_named(flag):
    ports = {"--port": free_port(), "--page-port": free_port()}
    with socket.create_server(("127.0.0.1", ports[flag])):
        words = [f"{name}={port}" for name, port in ports.items()]
        done = subprocess.run([*DEV, *words], capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and f"port {ports[flag]} is in use" in done.stderr and flag in done.stderr
