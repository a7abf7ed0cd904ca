import contextlib
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from allotd.testing import kafka, running_kafka

GUIDE = Path(__file__).parents[2] / "docs/testing.md"


def test_the_guides_example_assigns_a_task(allotd_pool):
    example = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.S)), example)
    example["test_training_gets_a_gpu"](allotd_pool)

    assert allotd_pool.events()[-1]["id"] == "train-1"
    with pytest.raises(TimeoutError, match=r"(?s)no event like .*'absent'.*train-1"):
        allotd_pool.wait_for("task.assigned", id="absent", timeout=0.5)


def test_without_an_engine_the_broker_comes_from_maven(monkeypatch, tmp_path):
    monkeypatch.delenv("ALLOTD_TEST_BROKERS", raising=False)
    monkeypatch.setenv("ALLOTD_TEST_KAFKA", "auto")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.setattr(kafka, "Broker", lambda: contextlib.nullcontext(SimpleNamespace(address="maven")))
    with running_kafka() as address:
        assert address == "maven"


def test_a_misspelt_source_is_refused(monkeypatch):
    monkeypatch.setenv("ALLOTD_TEST_KAFKA", "docker")
    with pytest.raises(ValueError, match="auto, container, maven"), running_kafka():
        pass
