"""What things are called in the cluster, and how a pod is known for one of this executor's."""

import hashlib
import re
from typing import NamedTuple, Self

import msgspec

from allotd.agent.meta import own_ids
from allotd.kubernetes.objects import Pod
from allotd.messages.events import TaskAssigned
from allotd.messages.tenancy import prefix_of

OWNER_LABEL = "allotd/executor"
RECORD_ANNOTATION = "allotd/attempt"
FINALIZER = "allotd/attempt"

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
LONGEST_NAMESPACE = 40  # which leaves room for a tenant's part

_DNS_LABEL_CHARACTERS = 63
_NOT_IN_NAMES = re.compile(r"[^a-z0-9]+")


class Record(msgspec.Struct, omit_defaults=True):
    """All that a later copy needs to know of an attempt. It is kept on the pod."""

    task: TaskAssigned  # without its `meta`
    output_bytes: int
    secrets: dict[str, str] = {}  # each one's key in the namespace's Secret
    secrets_checksum: int = 0
    marks_its_start: bool = False  # in its log

    @classmethod
    def of(cls, task: TaskAssigned, output_bytes: int) -> Self:
        return cls(msgspec.structs.replace(task, meta=None), output_bytes)


class PodName(NamedTuple):
    namespace: str
    name: str

    @property
    def path(self) -> str:
        return f"{pods_path(self.namespace)}/{self.name}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


def pods_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


class Names:
    """Copies that have the same pool, namespace and cluster's name are one executor."""

    def __init__(self, pool: str, namespace: str, cluster: str | None) -> None:
        self.owner = _digest(f"{pool}\0{namespace}\0{cluster or ''}", 16)
        self.lease = f"allotd-{_slug(pool, 30)}-{self.owner}"
        self._namespace = namespace
        self._prefix = f"{cluster}/" if cluster else ""

    def host(self, node: str) -> str:
        return self._prefix + node

    def node(self, host: str) -> str:
        return host.removeprefix(self._prefix)

    def namespace(self, tenant: str | None) -> str:
        """No two tenants get the same: only a name that had to be changed has "--", and then a digest."""
        if tenant is None:
            return self._namespace
        start = f"{self._namespace}-tenant-"
        if DNS_LABEL.fullmatch(start + tenant) and "--" not in f"-{tenant}":
            return start + tenant
        end = f"--{_digest(tenant, 12)}"
        return start + _slug(tenant, _DNS_LABEL_CHARACTERS - len(start) - len(end)) + end

    def pod(self, task: TaskAssigned) -> PodName:
        digest = _digest(f"{self.owner}\0{task.host}\0{task.id}\0{task.attempt}", 16)
        return PodName(self.namespace(task.tenant), f"{_slug(own_ids(task)[0], 35)}-{task.attempt}-{digest}")

    def record_on(self, pod: Pod) -> Record | None:
        """None unless this executor made the pod. A copy of one has the label and the record, but not the name."""
        metadata = pod.metadata
        if metadata.labels.get(OWNER_LABEL) != self.owner:
            return None
        try:
            record = msgspec.json.decode(metadata.annotations.get(RECORD_ANNOTATION, ""), type=Record)
        except msgspec.DecodeError:
            return None
        task = record.task
        is_in_its_place = self.pod(task) == (metadata.namespace, metadata.name)
        is_on_its_host = task.host == self.host(pod.spec.node_name)
        is_its_tenants = task.tenant is None or prefix_of(task.id) == task.tenant
        return record if is_in_its_place and is_on_its_host and is_its_tenants else None


def _slug(text: str, most_characters: int) -> str:
    return _NOT_IN_NAMES.sub("-", text.lower())[:most_characters].strip("-") or "x"


def _digest(text: str, characters: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:characters]
