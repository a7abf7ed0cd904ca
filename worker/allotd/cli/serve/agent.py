"""`allotd agent`: run this machine's tasks."""

import asyncio
import json
import operator
import os
import pwd
import shlex
import shutil
import signal
import socket
import stat
from pathlib import Path
from typing import Any

import click

from allotd.agent import cgroups, containers, machine, processes, tenants
from allotd.agent.agent import Agent
from allotd.agent.attempt import recover
from allotd.agent.gpus import Gpu, device_names, find_gpus
from allotd.agent.launching import Launcher, inherited_environment
from allotd.agent.link import Supervisors
from allotd.agent.shipping import OUTPUT_CLIENT_ID
from allotd.agent.state import StateDirectory
from allotd.cli.common.durations import Duration
from allotd.cli.common.options import beside_the_settings, connection_options, files_with_secrets, setting
from allotd.cli.common.pairs import as_pairs
from allotd.cli.serve.executor_options import OUTPUT_LIMIT, PORTS, run_executor
from allotd.client import HostSet
from allotd.client.writer import MessageWriter
from allotd.connection import CannotRunError, Connection
from allotd.executor import DEFAULT_LEASE_SECONDS, DismissedError, Executor
from allotd.logs import logger
from allotd.messages import quantities

_DISMISSED = 3  # a status of its own, so that a service manager can leave the agent stopped
_OPEN_WORK_ROOT = Path("/var/lib/allotd")


def _as_resources(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, Any] | None:
    try:
        resources = None if text is None else json.loads(text)
    except ValueError:
        resources = text
    if not isinstance(resources, dict | None):
        raise click.BadParameter('it must be a JSON object, such as \'{"cpu": 8, "memory": "32Gi"}\'')
    return resources


def _as_user(_: click.Context, __: click.Parameter, name: str | None) -> pwd.struct_passwd | None:
    try:
        account = pwd.getpwnam(name) if name else None
    except KeyError:
        raise click.BadParameter(f"this machine has no user {name!r}") from None
    if account and os.geteuid() != 0:
        raise click.BadParameter("only an agent that runs as root can run tasks as another user")
    return account


def _as_words(_: click.Context, __: click.Parameter, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(str(error).lower()) from None


def _default_state() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "allotd"


@click.command("agent")
@connection_options(for_tenants=False)
@setting("--host", default=socket.gethostname, metavar="ID", help="This host's id. By default its name.")
@setting("--resources", metavar="JSON", callback=_as_resources, help="What it offers, if not all that it finds.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    envvar="ALLOTD_LABELS",
    show_envvar=True,
    metavar="NAME=VALUE",
    callback=as_pairs,
    help="A label, besides those that it finds. May be repeated.",
)
@PORTS
@setting("--address", help="Where other hosts reach this one. By default the address that it reaches Kafka from.")
@setting("--state", type=click.Path(file_okay=False, path_type=Path), default=_default_state, help="Its directory.")
@setting(
    "--lease",
    type=Duration(),
    default=DEFAULT_LEASE_SECONDS,
    show_default=True,
    help="Silence after which its tasks go elsewhere.",
)
@setting("--user", metavar="NAME", callback=_as_user, help="Run tasks as this user. The agent must be root.")
@setting(
    "--secrets",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    help="The directory of the tasks' secrets. By default `secrets`, beside the settings file.",
)
@setting("--engine", type=click.Choice([*containers.ENGINES, "none"]), help="By default, the first that it finds.")
@setting("--engine-flags", default="", metavar="FLAGS", callback=_as_words, help="More flags for the engine's `run`.")
@OUTPUT_LIMIT
@setting("--keep", type=Duration(), default="1d", show_default=True, help="How long an ended attempt's files stay.")
@click.option("--stop-tasks", is_flag=True, help="When it is stopped, stop its tasks too. They are run again.")
def command(connection: Connection, **options: Any) -> None:
    """Register this machine as a host, and run the tasks that it is given.

    Whoever can submit tasks to the pool can run any command here, and a tenant can as its own user. Tasks outlive the
    agent: started again with the same --state, it goes on with them.

    The exit status is 3 if the host was removed from the pool, or another agent took it over.
    """
    try:
        run_executor(_serve(connection, options))
    except DismissedError as error:
        logger.error(str(error))
        raise click.exceptions.Exit(_DISMISSED) from None


async def _serve(connection: Connection, options: dict[str, Any]) -> None:
    gpus = _gpus(options)
    host = _describe_host(options, gpus)
    launcher = _launcher(connection, options, gpus)
    processes.hide_secrets([name for name in os.environ if name not in launcher.environment])
    state = StateDirectory(options["state"], host.id, _work_root(options), _tenants_root(options))
    state.open()  # a bad disk is the agent's to report
    supervisors = Supervisors(state.supervisors, state.live, launcher.environment)
    recovered = await recover(state, supervisors)

    def is_running(id: str, attempt: int) -> bool:
        return agent.is_running(id, attempt)

    told_to_stop = asyncio.Event()

    async def stop_when_told() -> None:
        await told_to_stop.wait()
        if options["stop_tasks"]:
            await agent.stop_tasks("its agent was stopped")
        else:
            await agent.stop_tasks_if_shutting_down()
        agent.leave()
        running.cancel()

    async with MessageWriter(connection, OUTPUT_CLIENT_ID) as output:
        output.record(host)  # refuses an unsound description
        address = options["address"] or machine.address(connection)
        executor = Executor(
            connection, host, address=address, name=state.executor_name, is_running=is_running, keeps_tenants_apart=True
        )
        async with executor:
            agent = Agent(executor, output, launcher, state, supervisors, _capacity(host))
            running = asyncio.create_task(agent.run(recovered, options["keep"]))
            announcing = asyncio.create_task(_announce(executor, output, host, address))
            stopping = asyncio.create_task(stop_when_told())
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
            await asyncio.wait([running])
            announcing.cancel()
            stopping.cancel()
            if not running.cancelled():
                running.result()
    logger.info("left the pool" if options["stop_tasks"] else "left the pool; tasks that have started run on")


async def _announce(executor: Executor, output: MessageWriter, host: HostSet, address: str) -> None:
    await executor.registered.wait()
    if not await output.partitions("output"):
        logger.warning("output stays on this machine: the pool has no output topic, or this user may not write to it")
    logger.info("ready", host=host.id, resources=host.resources, labels=host.labels, address=address)


def _work_root(options: dict[str, Any]) -> Path | None:
    """Where the tasks' directories go if not in the state directory, whose default is in root's private home."""
    state: Path = options["state"].resolve()
    account = options["user"]
    if account is None or tenants.can_enter(account, state):
        return None
    if options["state"] == _default_state():
        return _OPEN_WORK_ROOT
    logger.warning(f"tasks cannot use the path in TASK_DIR: {account.pw_name} may not enter {state}")
    return None


def _tenants_root(options: dict[str, Any]) -> Path | None:
    """The same for tenants' tasks, which may run as any user."""
    state: Path = options["state"].resolve()
    is_open = all(path.stat().st_mode & stat.S_IXOTH for path in (state, *state.parents) if path.exists())
    return _OPEN_WORK_ROOT if options["state"] == _default_state() and not is_open else None


def _gpus(options: dict[str, Any]) -> list[Gpu]:
    try:
        return find_gpus()
    except CannotRunError:
        if options["resources"] is None:
            raise
        return []


def _describe_host(options: dict[str, Any], gpus: list[Gpu]) -> HostSet:
    resources = options["resources"]
    return HostSet(
        options["host"],
        machine.resources(gpus) if resources is None else resources,
        labels={**machine.labels(gpus), **options["labels"]},
        ports=options["ports"],
        lease=options["lease"],
    )


def _capacity(host: HostSet) -> dict[str, float]:
    """In the units that events use."""
    given = {name: quantity for name, quantity in host.resources.items() if quantity is not None}
    return {name: operator.truediv(*quantities.exact(name, quantity)) for name, quantity in given.items()}


def _launcher(connection: Connection, options: dict[str, Any], gpus: list[Gpu]) -> Launcher:
    wanted = options["engine"]
    engine = next(filter(None, (shutil.which(name) for name in containers.ENGINES if wanted in (None, name))), None)
    if engine is None and wanted in containers.ENGINES:
        raise CannotRunError(f"{wanted} is not on PATH")
    if engine is None:
        logger.info("tasks with an image cannot run here: there is no container engine")
    elif unheld := [name for name in cgroups.CONTROLLERS if name not in containers.controllers(engine)]:
        logger.warning(f"containers are not held to their {' and '.join(unheld)}: this user has not been delegated it")
    parents = cgroups.find_parents()
    if unheld := [name for name in cgroups.CONTROLLERS if name not in parents]:
        logger.warning(f"tasks are not held to their {' and '.join(unheld)}: this process cannot make control groups")
    if os.geteuid() == 0 and not options["user"]:
        logger.warning("tasks will run as root, except tenants': give --user to run them as someone else")
    can_hide_other_users = processes.can_hide_other_users()
    if os.geteuid() != 0:
        logger.info("tenants' tasks cannot run here: the agent is not root")
    elif not can_hide_other_users:
        logger.info("tenants' tasks will see each other's command lines: this process cannot mount a /proc for them")
    return Launcher(
        environment=inherited_environment(connection),
        output_bytes=options["output_limit"],
        user=options["user"],
        engine=engine,
        cgroup_parents=parents,
        devices=device_names(gpus),
        engine_flags=options["engine_flags"],
        login_files=files_with_secrets(connection),
        can_hide_other_users=can_hide_other_users,
        secrets_root=options["secrets"] or beside_the_settings("secrets"),
    )
