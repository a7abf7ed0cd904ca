"""Integration tests, run again with their broker in a container."""

import sys

from tests.containers.conftest import ROOT


def users_of_the_fixtures():
    files = [path for path in (ROOT / "tests").rglob("test_*.py") if path.parent.name != "containers"]
    fixtures = ("allotd_brokers", "allotd_pool", "allotd_idle_pool")
    return sorted(path for path in files if any(fixture in path.read_text() for fixture in fixtures))


def test_the_fixtures_choose_a_container_where_an_engine_answers(podman, kafka_image, in_full):
    tests = users_of_the_fixtures() if in_full else [ROOT / "tests/broker/test_fixtures.py", "-k", "assigns"]
    env = {"ALLOTD_TEST_KAFKA": "auto", "ALLOTD_TEST_IMAGE": kafka_image, "ALLOTD_TEST_BROKERS": ""}
    output = podman.inside(sys.executable, "-m", "pytest", "-q", *tests, env=env, timeout=3600)
    assert " passed" in output
    history = podman.inside("podman", "events", "--stream=false", "--filter=event=start", "--format={{.Image}}")
    assert kafka_image in history
    assert podman.inside("podman", "ps", "--all", "--quiet") == ""
