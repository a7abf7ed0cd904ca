"""The demo's second part: an agent on this machine, and real commands on it."""

import asyncio
import os
import shlex
import sys

import click

from allotd.broker.processes import ChildProcess, scratch_directory
from allotd.client import CannotRunError, Client, Connection, HostSet, QuotaSet

HOST = "this-machine"
GROUP = "you"
SUBMISSIONS = [
    ["--wait", "--", "uname", "-sm"],
    ["--count", "2", "--wait", "--", "sh", "-c", 'echo "rank $RANK of $WORLD_SIZE meets at $MASTER_ADDR:$MASTER_PORT"'],
]


async def run_real_commands(connection: Connection) -> None:
    async with Client(connection) as client:
        # Reserved, since the teams' waiting work has nothing to run.
        await client.apply(HostSet(HOST, {}, reserved_for=GROUP))
        await client.apply(QuotaSet(GROUP))
    allotd = [sys.executable, "-m", "allotd"]
    flags = ["--brokers", connection.brokers, "--pool", connection.pool]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ALLOTD_")}
    environment["ALLOTD_SASL_USERNAME"] = connection.sasl_username or ""
    environment["ALLOTD_SASL_PASSWORD"] = connection.sasl_password or ""
    click.echo("\nThose hosts were pretend. This one is real:\n\n$ allotd agent &")
    with scratch_directory("allotd-agent-") as state:
        offer = ["--host", HOST, "--resources", '{"cpu": 2}', "--state", str(state)]
        agent = ChildProcess([*allotd, "agent", *flags, *offer], state / "log", environment)
        try:
            while "ready" not in agent.output():
                if not agent.running:
                    raise CannotRunError(f"the agent did not start: {agent.output().strip()}")
                await asyncio.sleep(0.05)
            for words in SUBMISSIONS:
                click.echo(f"$ allotd submit {shlex.join(words)}")
                submit = [*allotd, "submit", *flags, "--group", GROUP, "--require", f"host={HOST}", *words]
                await (await asyncio.create_subprocess_exec(*submit, env=environment)).wait()
        finally:
            agent.kill()
