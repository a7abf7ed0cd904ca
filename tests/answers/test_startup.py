"""What the `allotd` process loads and how it ends. Imports take most of a command's time."""

import re
import subprocess
import sys

import pytest

from allotd.cli.common.options import run_async
from tests.engine.kit import host

# The last line of its output is the names of the modules that the command has loaded.
WATCHED = """
import atexit, sys
from allotd.__main__ import run
try:
    run()
finally:
    atexit.register(lambda: print(*sys.modules))
"""
FOR_NONE = r"""
    numpy | numba | aiohttp | structlog | rich | psutil | tomllib | difflib | aiokafka\.(consumer|producer)
    | allotd\.(engine|kernels|kafka\.oauth)
"""
FILES = r"tempfile | allotd\.analysis"
QUESTIONS = r"allotd\.(answers\.questions|client\.asking)"
SENDING = r"allotd\.(messages\.decode|client\.client)"


def python(program, *words):
    return subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)


def needlessly_loaded(words, *patterns):
    done = python(WATCHED, *words)
    assert done.returncode == 0, done.stderr
    loaded = done.stdout.splitlines()[-1].split()
    assert "allotd.cli.main" in loaded
    needless = re.compile("|".join([FOR_NONE, *patterns]), re.VERBOSE)
    return [name for name in loaded if needless.match(name)]


def test_the_help_loads_no_command():
    assert not needlessly_loaded(["--help"], r"asyncio | msgspec | aiokafka\. | allotd\.cli\.(ask|change|serve)")


def test_a_command_loads_only_what_it_uses(allotd_pool, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    flags = allotd_pool.flags
    allotd_pool.send(host("oak"))
    assert not needlessly_loaded(["submit", *flags, "--id", "t", "true"], FILES, QUESTIONS)
    for question in ("list", "status", "hosts"):
        assert not needlessly_loaded([question, *flags], FILES, SENDING)
    assert not needlessly_loaded(["cancel", "t", *flags], FILES)


@pytest.mark.parametrize("wanted", ["aiokafka import AIOKafkaProducer", "aiokafka.admin import AIOKafkaAdminClient"])
def test_a_plug_in_can_still_use_all_of_a_package_that_was_deferred(wanted):
    program = f"""
from allotd.deferring import defer_package
defer_package("aiokafka")
from aiokafka import errors
from {wanted}
import aiokafka
assert aiokafka.IllegalOperation is errors.IllegalOperation and aiokafka.__version__ == aiokafka.client.__version__
assert not hasattr(aiokafka, "nothing")
"""
    done = python(program)
    assert done.returncode == 0, done.stderr


def test_the_status_is_kept_and_a_plug_ins_open_file_is_flushed(tmp_path):
    assert python(WATCHED, "no-such-command").returncode == 2
    notes = tmp_path / "notes"
    as_a_plug_in = f"import allotd.engine.plugins\nnotes = open({str(notes)!r}, 'w')\nnotes.write('kept')\n"
    assert python(as_a_plug_in + "from allotd.__main__ import run\nrun()", "--help").returncode == 0
    assert notes.read_text() == "kept"


def test_nobody_makes_the_repr_of_a_commands_answer():
    class Answer:
        shown = 0

        def __repr__(self):
            self.shown += 1
            return "an answer"

    async def ask():
        return Answer()

    assert run_async(ask()).shown == 0
