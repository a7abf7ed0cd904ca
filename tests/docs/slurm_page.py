"""A team's pool and project, in which to run the lines of docs/slurm.md."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from allotd.client import SyncClient
from tests.agent.conftest import Site

PAGE = (Path(__file__).parents[2] / "docs/slurm.md").read_text()


def block(heading, language="sh"):
    """The first one after that heading."""
    return re.search(rf"^#+ {heading}\n.*?^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


class Team(Site):
    """Its project is `here`, and its environment is `here/venv` unless it is given another."""

    def __init__(self, pool, client, here, venv):
        super().__init__(pool, client, here)
        (settings := here / "config.toml").write_text(
            f'brokers = "{pool.brokers}"\npool = "{pool.name}"\n{block("Coming from Slurm", "toml")}'
        )
        path = [Path(venv) / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        self.env = {"ALLOTD_CONFIG": str(settings), "VIRTUAL_ENV": str(venv), "PATH": ":".join(map(str, path))}

    def shell(self, lines, seconds=120):
        command = ["bash", "-euo", "pipefail", "-c", lines]
        env = os.environ | self.env
        done = subprocess.run(command, cwd=self.here, env=env, capture_output=True, text=True, timeout=seconds)
        assert done.returncode == 0, f"{lines}\n{done.stdout}{done.stderr}"
        return done.stdout


@contextmanager
def two_hosts(pool, here, venv):
    """Their GPUs are only numbers."""
    with SyncClient(pool.connection, timeout=60) as client:
        team = Team(pool, client, here, venv)
        try:
            for host, ports in (("gpu-1", "23300-23309"), ("gpu-2", "23310-23319")):
                flags = ["--host", host, "--ports", ports, "--address", "127.0.0.1", "--label", "model=h100"]
                team.start_agent(
                    *flags, "--secrets", str(here / "secrets"), resources={"cpu": 8, "memory": "32Gi", "gpu": 4}
                )
            yield team
        finally:
            team.close()
