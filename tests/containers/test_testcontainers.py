"""Integration tests, run again with their broker in a container."""

import sys

from tests.containers.conftest import ROOT


def test_the_fixtures_choose_a_container_where_an_engine_answers(podman, kafka_image, in_full):
    tests = ROOT / ("tests" if in_full else "tests/broker/test_fixtures.py")
    env = {"ALLOTD_TEST_KAFKA": "auto", "ALLOTD_TEST_IMAGE": kafka_image, "ALLOTD_TEST_BROKERS": ""}
    output = podman.inside(sys.executable, "-m", "pytest", "-q", "-m", "integration", tests, env=env, timeout=3600)
    assert " passed" in output
    history = podman.inside("podman", "events", "--stream=false", "--filter=event=start", "--format={{.Image}}")
    assert kafka_image in history
    assert podman.inside("podman", "ps", "--all", "--quiet") == ""
