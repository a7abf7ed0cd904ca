"""An address that is set once, and Tab completion."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from allotd.cli.common.options import _OF_AGENT, _OF_CONTAINERS, _OF_KUBERNETES, _OF_RUN, _OF_SUBMIT, connection_options
from allotd.cli.main import COMMANDS, main
from allotd.connection import Connection
from tests.engine.kit import host, task


def test_the_users_own_settings_serve_only_their_own_brokers(tmp_path, monkeypatch):
    monkeypatch.setattr("allotd.logs.set_up", lambda *_: None)
    (tmp_path / "allotd").mkdir()
    own = 'brokers = "a:1"\npool = "gpu"\nsasl_username = "me"\nsasl_password = "hunter2"'
    (tmp_path / "allotd/config.toml").write_text(own)
    (tmp_path / "other.toml").write_text('brokers = "c:3"')
    command = click.command()(connection_options()(lambda connection: connection))

    def connection(*words, **variables):
        variables = {"XDG_CONFIG_HOME": str(tmp_path), "ALLOTD_BROKERS": None} | variables
        return CliRunner().invoke(command, words, env=variables, standalone_mode=False).return_value

    usual = Connection("a:1", "gpu", sasl_username="me", sasl_password="hunter2")
    assert connection() == connection("--brokers", "a:1") == usual
    assert connection("--pool", "cpu").pool == "cpu"
    assert connection("--brokers", "b:2") == connection(ALLOTD_BROKERS="b:2") == Connection("b:2")
    assert connection("--config", str(tmp_path / "other.toml")) == Connection("c:3")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("dr", "drain"),
        ("list --re", "--reason"),
        ("list --state w", "waiting"),
        ("tail --type task.ev", "task.evicted"),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(allotd completion bash)"
        COMP_WORDS=(allotd {typed}); COMP_CWORD={len(typed.split())}
        "$(complete -p allotd | awk '{{print $(NF-1)}}')" allotd
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (offered + "\n", "")


def test_one_file_serves_every_command_and_sets_only_settings(allotd, tmp_path):
    commands = [main.get_command(None, name) for name in COMMANDS]
    settings = {option.name for command in commands for option in command.params if option.envvar}
    assert settings - {"config", "labels", "accounts"} <= {
        *_OF_RUN,
        *_OF_AGENT,
        *_OF_CONTAINERS,
        *_OF_KUBERNETES,
        *_OF_SUBMIT,
        *(option.name for option in main.get_command(None, "topics").params),
    }

    (tmp_path / "agent.toml").write_text('host = "elm"\nstate = "/var/lib/allotd"')
    listed = allotd.json("list", "--file", allotd.file(host("oak"), task("a")), "--config", tmp_path / "agent.toml")
    assert [work["id"] for work in listed["work"]] == ["a"]
