"""Turns an assignment, with its `meta`, into what a supervisor is to run."""

import math
import os
import pwd
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated

import msgspec

from allotd.agent import containers, images, paths, secrets, tenants
from allotd.agent.errors import CannotLaunchError, HostFaultError
from allotd.agent.records import WORK_VARIABLE, Container, Launch
from allotd.agent.room import gpu_share
from allotd.agent.threads import in_thread
from allotd.connection import Connection
from allotd.messages.commands import DEFAULT_GRACE_SECONDS
from allotd.messages.events import TaskAssigned
from allotd.messages.output import WHOLE_OUTPUT_BYTES
from allotd.messages.tenancy import own_id

_AGENTS_OWN = ("ALLOTD_", "CREDENTIALS_DIRECTORY", "NOTIFY_SOCKET", "TRACEPARENT")

_Path = Annotated[str, msgspec.Meta(pattern=r"^/[^\0]*\Z", max_length=4000)]


class _Meta(msgspec.Struct):
    command: str | list[str] | None = None
    env: dict[str, str | int | float | bool] | None = None
    directory: _Path | None = None
    needs: Annotated[list[_Path], msgspec.Meta(max_length=100)] | None = None
    secrets: Annotated[list[str], msgspec.Meta(max_length=100)] | None = None
    node: object = None
    whole_output: object = None
    image: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z", max_length=1000)] | None = None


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
    refusals: paths.Refusals = field(default_factory=paths.Refusals)

    def plan(self, task: TaskAssigned, name: str, directory: Path) -> Launch:
        """`name` is unique on this machine."""
        account = self.user if task.tenant is None else tenants.account_for(task, self.login_files)
        meta = _read_meta(task)
        command = ["/bin/sh", "-c", meta.command] if isinstance(meta.command, str) else meta.command or []
        is_node = meta.node is True
        given = _defaults(task, is_node) | {key: _as_text(value) for key, value in (meta.env or {}).items()}
        gpus = self._gpus(task)
        launch = Launch(
            command,
            {WORK_VARIABLE: str(directory)},
            str(directory),
            time=time.time(),
            grace=grace_of(task),
            output_bytes=max(self.output_bytes, WHOLE_OUTPUT_BYTES if meta.whole_output is True else 0),
            cpu=task.resources.get("cpu"),
            memory=int(task.resources.get("memory", 0)),
            secrets=secrets.read(self.secrets_root, task, meta.secrets or []),
        )
        if meta.image is not None:
            if self.engine is None:
                raise CannotLaunchError("meta.image needs Podman or Docker, and this host's agent has neither")
            if meta.directory or meta.needs:
                raise CannotLaunchError("a container has none of the host's files, so it takes no meta.directory")
            # `meta.env` stays out of the engine's own environment, where it could run code on the host.
            inside = given | _about(task, [str(index) for index in range(len(gpus))], is_node)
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
        launch.environment = own | given | _about(task, gpus, is_node) | launch.environment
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


def grace_of(task: TaskAssigned) -> float:
    return DEFAULT_GRACE_SECONDS if task.grace is None else task.grace


def own_ids(task: TaskAssigned) -> tuple[str, str | None]:
    """Its id and its job's, as whoever submitted it knows them."""
    if task.tenant is None:
        return task.id, task.job
    return own_id(task.tenant, task.id), task.job and own_id(task.tenant, task.job)


def _read_meta(task: TaskAssigned) -> _Meta:
    try:
        return msgspec.convert(task.meta or {}, _Meta)
    except msgspec.ValidationError as error:
        raise CannotLaunchError(f"its meta cannot be run: {str(error).replace('`$', '`meta')}") from None


def _as_text(value: str | float) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _defaults(task: TaskAssigned, is_node: bool) -> dict[str, str]:
    """What libraries read, unless the task sets it itself."""
    defaults = {}
    processes = max(len(task.gpus or ()), 1) if is_node else 1
    if cpu := task.resources.get("cpu"):
        # PyTorch and BLAS would start a thread for each of the machine's cores, whatever the task's share.
        defaults["OMP_NUM_THREADS"] = str(math.ceil(cpu / processes))
    if gang := task.gang:
        # Lightning ignores RANK, and works it out from these. To it, each task is a node.
        defaults |= {"NODE_RANK": str(gang.rank), "GROUP_RANK": str(gang.rank), "LOCAL_WORLD_SIZE": str(processes)}
    if gang and is_node:
        # torchrun takes the default of each of its flags from such a variable.
        flags = {"NNODES": gang.size, "NODE_RANK": gang.rank, "NPROC_PER_NODE": processes}
        address = {"MASTER_ADDR": gang.address, "MASTER_PORT": gang.port}
        defaults |= {f"PET_{name}": str(value) for name, value in (flags | address).items() if value is not None}
    return defaults


def _about(task: TaskAssigned, gpus: list[str], is_node: bool) -> dict[str, str]:
    """What a task is told of itself."""
    id, job = own_ids(task)
    told = {
        "TASK_ID": id,
        "TASK_ATTEMPT": task.attempt,
        "TASK_HOST": task.host,
        "TASK_JOB": job,
        "TASK_INDEX": task.index,
        "TRACEPARENT": task.traceparent,
        "TASK_PORTS": ",".join(map(str, task.ports or ())),
        "TASK_GPU_SHARE": gpu_share(task),
        "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # the order in which nvidia-smi counts
    }
    if gang := task.gang:
        # Each task sees only its own GPUs, so it is the first local rank as PyTorch picks devices. But given a
        # LOCAL_RANK, Lightning would take a node's other processes for started, and wait for them for ever.
        starts_its_ranks = is_node and len(gpus) != 1
        told |= {"RANK": gang.rank, "WORLD_SIZE": gang.size, "LOCAL_RANK": None if starts_its_ranks else 0}
        told |= {"MASTER_ADDR": gang.address, "MASTER_PORT": gang.port}
    return {name: str(value) for name, value in told.items() if value is not None}
