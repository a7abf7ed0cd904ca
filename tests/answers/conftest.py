import gc
import json

import pytest
from click.testing import CliRunner

from allotd.cli.main import main
from tests.engine.kit import encoded, flat


class Commands:
    """Runs `allotd` in this process, so that the kernels are loaded once."""

    def __init__(self, folder):
        self._folder, self._files = folder, 0

    def file(self, *messages):
        self._files += 1
        path = self._folder / f"{self._files}.jsonl"
        path.write_bytes(b"".join(encoded(message) + b"\n" for message in flat(messages)))
        return str(path)

    def __call__(self, *words, status=0, input=None):
        result = CliRunner().invoke(main, list(map(str, words)), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *words, status=0):
        return json.loads(self(*words, "--json", status=status).stdout)


@pytest.fixture
def allotd(tmp_path, monkeypatch):
    monkeypatch.delenv("ALLOTD_BROKERS", raising=False)
    # The commands set up the whole process, which here is the tests'.
    monkeypatch.setattr("allotd.logs.set_up", lambda level, format: None)
    thresholds = gc.get_threshold()
    yield Commands(tmp_path)
    gc.set_threshold(*thresholds)
