"""Turns an assignment, with its `meta`, into what a supervisor is to run."""

import os
import pwd
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from allotd.agent import containers, images, paths, secrets, tenants
from allotd.agent.errors import CannotLaunchError, HostFaultError, NotOnThisHostError
from allotd.agent.meta import grace_of, read_meta, variables, variables_in_container
from allotd.agent.records import WORK_VARIABLE, Container, Launch
from allotd.agent.threads import in_thread
from allotd.connection import Connection
from allotd.messages.events import TaskAssigned

_AGENTS_OWN = ("ALLOTD_", "CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET", "TRACEPARENT")


def inherited_environment(connection: Connection) -> dict[str, str]:
    """The agent's own, less its settings and any other variable that is set to one of its passwords."""
    hidden = [getattr(connection, each.name) or None for each in fields(connection) if not each.repr]
    return {name: value for name, value in os.environ.items() if not (name.startswith(_AGENTS_OWN) or value in hidden)}


@dataclass(frozen=True)
class Launcher:
    environment: Mapping[str, str]
    output_bytes: int
    user: pwd.struct_passwd | None = None
    engine: str | None = None
    cgroup_parents: Mapping[str, Path] = field(default_factory=dict)
    devices: list[str] | None = None  # what the machine calls the pool's GPU 0, 1 and so on, if not just that
    engine_flags: Sequence[str] = ()
    login_files: Sequence[Path] = ()  # which hold the agent's passwords and keys
    can_hide_other_users: bool = False
    secrets_root: Path | None = None

    def plan(self, task: TaskAssigned, name: str, directory: Path) -> Launch:
        """`name` is unique on this machine."""
        account = self.user if task.tenant is None else tenants.account_for(task, self.login_files)
        meta = read_meta(task)
        command = meta.words
        gpus = self._gpus(task)
        launch = Launch(
            command,
            {WORK_VARIABLE: str(directory)},
            str(directory),
            time=time.time(),
            grace=grace_of(task),
            output_bytes=meta.output_bytes(self.output_bytes),
            cpu=task.resources.get("cpu"),
            memory=int(task.resources.get("memory", 0)),
            secrets=secrets.read(self.secrets_root, task, meta.secrets or []),
        )
        if meta.image is not None:
            if self.engine is None:
                raise NotOnThisHostError("meta.image needs Podman or Docker, and this host's agent has neither")
            meta.refuse_hosts_files()
            # `meta.env` stays out of the engine's own environment, where it could run code on the host.
            inside = variables_in_container(task, meta)
            launch.container = Container(self.engine, name, meta.image)
            if account and task.tenant is not None:
                tenants.check_image(meta.image)
                launch.container.user = f"{account.pw_uid}:{account.pw_gid}"
                launch.container.variables = tenants.variables_file(inside)
            launch.command = containers.run_command(launch, inside, gpus, self.engine_flags)
            return launch
        if not command:
            raise CannotLaunchError("the task has no meta.command, and no meta.image")
        own = {"HOME": str(directory), "USER": account.pw_name, "LOGNAME": account.pw_name} if account else {}
        own["PWD"] = meta.directory or str(directory)
        launch.environment = own | variables(task, meta, gpus) | launch.environment
        launch.starts_in = meta.directory
        launch.needs = [*filter(None, [meta.directory]), *(meta.needs or ())]
        launch.user = account.pw_name if account else None
        launch.cgroups = {controller: str(parent / name) for controller, parent in self.cgroup_parents.items()}
        if task.tenant is not None:
            launch.environment = tenants.inherited(self.environment) | launch.environment
            launch.inherits = False
            launch.umask = tenants.UMASK
            launch.hides_other_users = self.can_hide_other_users
        return launch

    async def prepare(self, launch: Launch) -> None:
        """Get what the launch needs on this machine. The attempt's time does not run meanwhile, and a stop cancels it.

        It may raise CannotLaunchError or HostFaultError.
        """
        if launch.container is None:
            await paths.check(launch)
            return
        engine = launch.container.engine
        image = launch.container.image
        try:
            refusal = await images.pull(engine, image)
        except (OSError, RuntimeError) as error:  # asyncio needs a thread to wait for a process
            raise HostFaultError(f"the container engine is not working: {error}") from None
        if refusal is None:
            return
        fault = await in_thread(containers.hosts_fault, engine, refusal)
        if fault:
            raise HostFaultError(fault)
        raise CannotLaunchError(f"its image {image!r} could not be pulled: {refusal}")

    def _gpus(self, task: TaskAssigned) -> list[str]:
        try:
            return [str(index) if self.devices is None else self.devices[index] for index in task.gpus or ()]
        except IndexError:
            raise CannotLaunchError("it was given a GPU that is not in the agent's CUDA_VISIBLE_DEVICES") from None
