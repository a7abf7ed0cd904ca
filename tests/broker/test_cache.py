"""The logic of the cache, with a script in the place of Maven. Other tests use what the real one fetched."""

import os
import subprocess
import sys

import pytest

from allotd.broker import BrokerError, fetch_jars
from tests.broker.processes import eventually, processes_naming

FETCH = [sys.executable, "-c", "from allotd.broker import fetch_jars; fetch_jars()"]


@pytest.fixture
def maven(tmp_path, monkeypatch):
    """Installs a `mvn` that writes one jar, does `between`, and writes another."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def install(between):
        (tmp_path / "mvn").write_text(
            f'#!/bin/sh\nfor last; do :; done; libs="${{last#*=}}"; mkdir "$libs"; touch "$libs/first.jar"\n'
            f'echo >> {tmp_path}/calls; {between}; touch "$libs/second.jar"\n'
        )
        (tmp_path / "mvn").chmod(0o755)

    return install


def cached_jars():
    return sorted(jar.name for jar in fetch_jars().iterdir())


def test_concurrent_starts_fetch_once(maven, tmp_path):
    maven("sleep 1")
    fetches = [subprocess.Popen(FETCH) for _ in range(3)]
    assert [fetch.wait(60) for fetch in fetches] == [0, 0, 0]
    assert cached_jars() == ["first.jar", "second.jar"]
    assert (tmp_path / "calls").read_text() == "\n"


def test_an_interrupted_fetch_stops_maven_and_is_done_again(maven, tmp_path):
    maven("sleep 100")
    fetch = subprocess.Popen(FETCH)
    assert eventually((tmp_path / "calls").exists)
    fetch.kill()
    fetch.wait()
    assert eventually(lambda: not processes_naming(tmp_path))
    maven("true")
    assert cached_jars() == ["first.jar", "second.jar"]


def test_a_failed_fetch_points_to_mavens_log_and_caches_nothing(maven, tmp_path):
    maven("echo no route; exit 1")
    with pytest.raises(BrokerError, match=r"see .*maven\.log"):
        fetch_jars()
    assert next(tmp_path.rglob("maven.log")).read_text() == "no route\n"
    maven("true")
    assert cached_jars() == ["first.jar", "second.jar"]
