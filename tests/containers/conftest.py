import os
from pathlib import Path

import pytest

from tests.containers import stand_ins
from tests.containers.podman import running_podman

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def podman():
    with running_podman() as engine:
        yield engine


@pytest.fixture(scope="session")
def kafka_image(podman):
    stand_ins.build_kafka(podman)
    return stand_ins.KAFKA_IMAGE


@pytest.fixture(scope="session")
def allotd_image(podman):
    stand_ins.build_python(podman)
    base = f"--build-arg=PYTHON_IMAGE={stand_ins.PYTHON_IMAGE}"
    podman.build("localhost/allotd", ROOT, f"--file={ROOT}/deploy/Dockerfile", base)
    return "localhost/allotd"


@pytest.fixture
def in_full():
    """`make containers` sets this. CI runs the short form."""
    return bool(os.environ.get("CONTAINERS_IN_FULL"))
