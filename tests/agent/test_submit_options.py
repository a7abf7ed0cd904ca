"""The message that `allotd submit` makes of its options and settings."""

import os

import click
import msgspec
import pytest
from click.testing import CliRunner

from allotd.cli.change import submit
from allotd.cli.change.building import build_work
from allotd.cli.change.here import runs_here
from allotd.cli.main import main
from allotd.messages.wire import JobSubmit, Part, TaskSubmit

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
EVERY_FLAG = f"""--group ml --priority 2 --preemptible --timeout 1m --max-attempts 3 --strategy spread --require a=b
    --prefer c=d --tolerate spot --rule affinity,level=rack,soft --numa 1 --ports 2 --time-limit 1-00:00:00 --grace 5
    --after a --retries 2 --retry-delay 1m --after-any b --after-any c --traceparent {TRACE} --resource disk=1Gi
    --meta {{"team":7}}""".split()


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "allotd").mkdir()
    return tmp_path / "allotd/config.toml"


def built(*flags):
    with submit.command.make_context("submit", ["--brokers", "unused:1", *flags, "true"]) as context:
        options = context.params | {"here": runs_here(context.params)}
        return msgspec.to_builtins(build_work("t", ["true"], options, whole_output=False))


def test_every_field_has_a_flag():
    task, job = built(*EVERY_FLAG), built(*EVERY_FLAG, "--count", "2", "--restart", "task")
    for message, form in [(task, TaskSubmit), (job, JobSubmit), (job["tasks"][0], Part)]:
        assert set(form.__struct_fields__) - message.keys() <= {"ack", "array"}
    assert (task["retry_delay"], task["time_limit"], task["after_any"]) == (60, 86_400, ["b", "c"])
    assert task["rules"] == [{"kind": "affinity", "level": "rack", "soft": True}]
    assert (task["resources"], task["meta"]) == ({"cpu": "1", "disk": "1Gi"}, {"command": ["true"], "team": 7})


def test_conditions_on_labels():
    given = [
        "zone=a",
        "zone=b",
        "gpu_memory>=80",
        "cuda>=12.4",
        "cuda<=13.0",
        "host!=h1",
        "k=a>=b",
        '{"x":{"max":0.5}}',
    ]
    assert built(*(f"--require={text}" for text in given))["require"] == {
        "zone": ["a", "b"],
        "gpu_memory": {"min": 80},
        "cuda": {"min": "12.4", "max": "13.0"},
        "host": {"not": ["h1"]},
        "k": "a>=b",
        "x": {"max": 0.5},
    }


@pytest.mark.parametrize(
    "flags",
    [
        "--require zone",
        "--require a=1 --require a>=2",
        '--require {"a":{"least":1}}',
        "--rule near",
        "--rule affinity,rack",
        "--meta [1]",
        '--meta {"command":"x"}',
        "--nodes 2 --count 4",
        "--restart job",
        "--resource cpu=2",
        "--here --image shell",
        "--secret TOKEN=hunter2",
        "--secret A --env A=1",
    ],
)
def test_a_slip_is_refused(flags):
    with pytest.raises(click.UsageError) as refusal:
        built(*flags.split())
    assert "hunter2" not in refusal.value.message


def test_here_sends_the_directory_the_path_and_the_environment_and_no_other_variable(tmp_path, monkeypatch):
    (python := tmp_path / "venv/bin/python").parent.mkdir(parents=True)
    python.touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    assert built("--here")["meta"] == {
        "command": ["true"],
        "directory": str(tmp_path),
        "needs": [str(python)],
        "env": {"PATH": os.environ["PATH"], "VIRTUAL_ENV": str(tmp_path / "venv")},
    }


def test_the_group_and_here_can_be_set_once(settings, monkeypatch):
    settings.write_text('group = "ml"\nhere = true\n')
    assert built()["group"] == "ml" and "directory" in built()["meta"]
    assert "directory" not in built("--no-here")["meta"] | built("--image", "shell")["meta"]
    monkeypatch.setenv("ALLOTD_GROUP", "web")
    monkeypatch.setenv("ALLOTD_HERE", "0")
    assert built()["group"] == "web" and "directory" not in built()["meta"]
    for name in ("cancel", "list"):  # to these, a group means all of its work
        assert main.get_command(None, name).make_context(name, []).params["group"] is None


def test_the_help_begins_with_the_everyday_options():
    shown = CliRunner().invoke(main, ["submit", "--help"]).output.partition("Everyday options")[2]
    places = [shown.index(flag) for flag in ("--here", "--gpu", "--retries", "--numa", "--brokers", "--tls")]
    assert places == sorted(places)
