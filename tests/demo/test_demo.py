import os
import platform
import re
import signal
import subprocess
import sys

import pytest

from allotd.broker import fetch_jars
from allotd.cli.demo.workload import QUOTAS
from tests.broker.processes import eventually, processes_naming

DEMO = [sys.executable, "-m", "allotd", "demo"]


def demo(seconds, **env):
    done = subprocess.run([*DEMO, f"--seconds={seconds}"], env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def check_picture(text):
    assert int(re.search(r"(\d+) assigned", text)[1]) > 50
    for group in QUOTAS:
        (row,) = re.findall(rf"^{group} .*", text, re.M)
        amounts = re.findall(r"([\d.]+)/(\d+)", row)
        assert amounts and all(0 < float(used) <= int(limit) for used, limit in amounts), row
    assert "NO_QUOTA" in text
    assert "NO_HOST_LARGE_ENOUGH" in text
    assert "\x1b" not in text


def test_on_kafka_it_ends_by_itself_and_leaves_nothing(tmp_path):
    shown = demo(3, TMPDIR=str(tmp_path)).stdout
    assert "on Apache Kafka" in shown
    check_picture(shown)
    assert f"\n{platform.system()} {platform.machine()}\n" in shown and "[rank/1] rank 1 of 2 meets at" in shown
    assert not list(tmp_path.iterdir())
    assert eventually(lambda: not processes_naming(tmp_path))


def test_without_java_it_says_so_and_runs_in_process(tmp_path):
    done = demo(3, PATH=str(tmp_path))
    assert re.fullmatch(r".*`java` is not on PATH.*in-process log.*", done.stderr.splitlines()[0])
    assert "on an in-process log" in done.stdout
    check_picture(done.stdout)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopped_early_it_leaves_nothing(stop, tmp_path):
    fetch_jars()
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(DEMO, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as running:
        assert eventually(lambda: processes_naming(f"kafka.Kafka {tmp_path}"))
        (settings,) = tmp_path.glob("allotd-kafka-*/*.properties")
        assert ":SASL_PLAINTEXT" in settings.read_text() and ":PLAINTEXT" not in settings.read_text()
        running.send_signal(stop)
        assert "Traceback" not in running.communicate(timeout=60)[1]
    assert eventually(lambda: not processes_naming(tmp_path) and not list(tmp_path.iterdir()))
