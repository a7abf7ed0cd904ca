"""The parts of nodes and pods that are read. The rest is passed over, since every pod of the cluster comes by here."""

from lightkube.models.core_v1 import ContainerState, ContainerStateTerminated, NodeAddress, Taint
from msgspec import Struct, field

TASK_CONTAINER = "task"

Quantities = dict[str, str]


class _Fields(Struct, rename="camel", gc=False):
    pass


class Metadata(_Fields):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None


class Object(_Fields):
    metadata: Metadata


class Condition(_Fields):
    type: str
    status: str = ""
    message: str = ""


class NodeSpec(_Fields):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(_Fields):
    allocatable: Quantities = {}
    conditions: list[Condition] = []
    addresses: list[NodeAddress] = []


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Resources(_Fields):
    requests: Quantities = {}


class Container(_Fields):
    name: str
    resources: Resources = field(default_factory=Resources)
    restart_policy: str | None = None


class PodSpec(_Fields):
    node_name: str = ""
    containers: list[Container] | None = None
    init_containers: list[Container] = []
    overhead: Quantities = {}
    resources: Resources | None = None


class ContainerStatus(_Fields):
    name: str
    state: ContainerState = field(default_factory=ContainerState)
    allocated_resources: Quantities = {}
    container_id: str = field(default="", name="containerID")


class PodStatus(_Fields):
    phase: str = ""
    reason: str = ""
    message: str = ""
    pod_ip: str = field(default="", name="podIP")
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def is_terminal(self) -> bool:
        """The kubelet says so only once no container runs, and it has freed what the pod had."""
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_being_deleted(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def is_deleted(self) -> bool:
        """Only a finalizer keeps it: the kubelet has finished with it, or somebody has said not to wait for that."""
        return self.metadata.deletion_grace_period_seconds == 0

    @property
    def task_state(self) -> ContainerState:
        for container in self.status.container_statuses:
            if container.name == TASK_CONTAINER:
                return container.state
        return _NO_STATE

    @property
    def task_exit(self) -> ContainerStateTerminated | None:
        return self.task_state.terminated

    @property
    def task_started_at(self) -> float:
        """By its node's clock. 0 if that is not known."""
        state = self.task_state.running or self.task_state.terminated
        return state.startedAt.timestamp() if state and state.startedAt else 0

    @property
    def is_run_by_containerd(self) -> bool:
        return any(each.container_id.startswith("containerd://") for each in self.status.container_statuses)


_NO_STATE = ContainerState()
