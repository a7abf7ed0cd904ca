"""What a task's `meta` asks for, and the variables that it gets. Both are the same on a machine and in a pod."""

import math
from typing import Annotated

import msgspec

from allotd.agent.errors import CannotLaunchError
from allotd.agent.room import gpu_share
from allotd.messages.commands import DEFAULT_GRACE_SECONDS
from allotd.messages.events import TaskAssigned
from allotd.messages.output import WHOLE_OUTPUT_BYTES
from allotd.messages.tenancy import own_id

_Path = Annotated[str, msgspec.Meta(pattern=r"^/[^\0]*\Z", max_length=4000)]


class Meta(msgspec.Struct):
    command: str | list[str] | None = None
    env: dict[str, str | int | float | bool] | None = None
    directory: _Path | None = None
    needs: Annotated[list[_Path], msgspec.Meta(max_length=100)] | None = None
    secrets: Annotated[list[str], msgspec.Meta(max_length=100)] | None = None
    node: object = None
    whole_output: object = None
    image: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z", max_length=1000)] | None = None

    @property
    def words(self) -> list[str]:
        return ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command or []

    def output_bytes(self, usual_limit: int) -> int:
        return max(usual_limit, WHOLE_OUTPUT_BYTES if self.whole_output is True else 0)

    def refuse_hosts_files(self) -> None:
        """For a task that runs in a container."""
        if self.directory or self.needs:
            raise CannotLaunchError("a container has none of the host's files, so it takes no meta.directory")


def grace_of(task: TaskAssigned) -> float:
    return DEFAULT_GRACE_SECONDS if task.grace is None else task.grace


def own_ids(task: TaskAssigned) -> tuple[str, str | None]:
    """Its id and its job's, as whoever submitted it knows them."""
    if task.tenant is None:
        return task.id, task.job
    return own_id(task.tenant, task.id), task.job and own_id(task.tenant, task.job)


def read_meta(task: TaskAssigned) -> Meta:
    try:
        return msgspec.convert(task.meta or {}, Meta)
    except msgspec.ValidationError as error:
        raise CannotLaunchError(f"its meta cannot be run: {str(error).replace('`$', '`meta')}") from None


def variables(task: TaskAssigned, meta: Meta, gpus: list[str]) -> dict[str, str]:
    """`gpus` are its devices, by the names that they have where it runs."""
    is_node = meta.node is True
    given = {name: _as_text(value) for name, value in (meta.env or {}).items()}
    return _defaults(task, is_node) | given | _about(task, gpus, is_node)


def variables_in_container(task: TaskAssigned, meta: Meta) -> dict[str, str]:
    """A container has only its own GPUs, and counts them from 0."""
    return variables(task, meta, [str(index) for index in range(len(task.gpus or ()))])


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
