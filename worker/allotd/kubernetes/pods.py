"""The pod for an attempt. A task gives only its image, command, variables and amounts, and the template all else."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
from lightkube.models.core_v1 import Taint

from allotd.agent.errors import CannotLaunchError
from allotd.agent.meta import Meta, grace_of, variables_in_container
from allotd.kubernetes import amounts, log_start
from allotd.kubernetes.naming import FINALIZER, OWNER_LABEL, RECORD_ANNOTATION, Names, Record
from allotd.kubernetes.objects import TASK_CONTAINER
from allotd.kubernetes.secrets import SECRET
from allotd.kubernetes.settings import Settings, account_in
from allotd.kubernetes.template import Json
from allotd.messages.events import TaskAssigned

_NOBODY = 65534
_DEVICES_VARIABLE = "NVIDIA_VISIBLE_DEVICES"  # NVIDIA's runtime gives a container the GPUs that this names
_SHARED_MEMORY = "/dev/shm"
_SHARED_MEMORY_VOLUME = "allotd-shm"
_OWN_ADDRESS = {"fieldRef": {"fieldPath": "status.podIP"}}


@dataclass(frozen=True)
class Site:
    """Where the pod goes."""

    node: str
    taints: Iterable[Taint] = ()


def check_runnable(task: TaskAssigned, meta: Meta) -> None:
    """The pool sends work that fails this only if it was told to tolerate the hosts' taint."""
    if meta.image is None:
        raise CannotLaunchError("this host is a Kubernetes node, so the task needs a meta.image")
    meta.refuse_hosts_files()
    if task.resources.get("gpu", 0) % 1:
        raise CannotLaunchError("this host is a Kubernetes node, which gives only whole GPUs")
    if _DEVICES_VARIABLE in (*(meta.env or ()), *(meta.secrets or ())):
        raise CannotLaunchError(f"a task may not set {_DEVICES_VARIABLE}, which would give it others' GPUs")


class PodBuilder:
    def __init__(self, settings: Settings, names: Names) -> None:
        self._settings = settings
        self._names = names
        self._template = template = settings.template
        mounts = template.container.get("volumeMounts", ())
        self._adds_shared_memory = all(mount["mountPath"].rstrip("/") != _SHARED_MEMORY for mount in mounts)
        self._spec = self._safe_defaults() | template.spec

    def _safe_defaults(self) -> Json:
        spec = self._template.spec
        defaults: Json = {"enableServiceLinks": False}
        if "serviceAccountName" not in spec:
            defaults["automountServiceAccountToken"] = False
        # Process 1 ignores a SIGTERM that it does not handle. With this the task is not process 1, but it could look
        # into a sidecar.
        if not (spec.get("initContainers") or spec.get("hostPID")):
            defaults["shareProcessNamespace"] = True
        return defaults

    def build(self, task: TaskAssigned, meta: Meta, record: Record, site: Site) -> Json:
        """In a gang, `task` has the address of rank 0's pod."""
        spec = self._spec | {
            "nodeName": site.node,
            "restartPolicy": "Never",
            # With none, the pod would be forgotten without waiting for its processes.
            "terminationGracePeriodSeconds": max(math.ceil(grace_of(task)), 1),
            "containers": [self._container(task, meta, record)],
        }
        # The pool has found that the task tolerates them, and the kubelet checks again.
        _extend(spec, "tolerations", [_toleration(taint) for taint in site.taints if taint.effect == "NoExecute"])
        if self._adds_shared_memory:  # which counts as the task's memory
            _extend(spec, "volumes", [{"name": _SHARED_MEMORY_VOLUME, "emptyDir": {"medium": "Memory"}}])
        return {"apiVersion": "v1", "kind": "Pod", "metadata": self._metadata(task, record), "spec": spec}

    def _metadata(self, task: TaskAssigned, record: Record) -> Json:
        given = self._template.metadata
        return given | {
            "name": self._names.pod(task).name,
            "labels": given.get("labels", {}) | {OWNER_LABEL: self._names.owner},
            "annotations": given.get("annotations", {}) | {RECORD_ANNOTATION: msgspec.json.encode(record).decode()},
            "finalizers": [FINALIZER],
        }

    def _container(self, task: TaskAssigned, meta: Meta, record: Record) -> Json:
        container = self._template.container | {
            "name": TASK_CONTAINER,
            "image": meta.image,
            "env": self._variables(task, meta, record),
            "resources": {"limits": amounts.as_quantities(task.resources)},  # which are its requests too
            "securityContext": self._security(task),
        }
        words = log_start.with_mark(meta.words) if record.marks_its_start else meta.words
        if words:
            container["args"] = [_literal(word) for word in words]
        if self._settings.publishes_ports:
            _extend(container, "ports", [{"containerPort": port, "hostPort": port} for port in task.ports or ()])
        if self._adds_shared_memory:
            _extend(container, "volumeMounts", [{"name": _SHARED_MEMORY_VOLUME, "mountPath": _SHARED_MEMORY}])
        return container

    def _variables(self, task: TaskAssigned, meta: Meta, record: Record) -> list[Json]:
        values = variables_in_container(task, meta)
        if not task.gpus:
            values[_DEVICES_VARIABLE] = "void"  # NVIDIA's images say "all"
        sources: dict[str, Json] = {name: {"value": _literal(value)} for name, value in values.items()}
        if task.gang and task.gang.rank == 0:
            for name in ("MASTER_ADDR", "PET_MASTER_ADDR"):
                if name in values and values[name] == task.gang.address:
                    sources[name] = {"valueFrom": _OWN_ADDRESS}
        for name, key in record.secrets.items():
            sources[name] = {"valueFrom": {"secretKeyRef": {"name": SECRET, "key": key}}}
        operators = [each for each in self._template.container.get("env", ()) if each["name"] not in sources]
        return operators + [{"name": name, **source} for name, source in sources.items()]

    def _security(self, task: TaskAssigned) -> Json:
        given: Json = self._template.container.get("securityContext", {})
        context: Json = {}
        is_privileged = given.get("privileged") or (given.get("capabilities") or {}).get("add")
        if not is_privileged:
            context["allowPrivilegeEscalation"] = False
        if "seccompProfile" not in self._spec.get("securityContext", {}):
            context["seccompProfile"] = {"type": "RuntimeDefault"}
        context |= given
        if task.tenant is not None:
            user = task.user or ""
            uid, gid = self._settings.accounts.get(user) or account_in(user) or (_NOBODY, _NOBODY)
            context |= {"runAsUser": uid, "runAsGroup": gid, "runAsNonRoot": True}
        return context


def _literal(text: str) -> str:
    """The kubelet would put a variable's value in place of $(NAME), and "$" in place of "$$"."""
    return text.replace("$", "$$")


def _toleration(taint: Taint) -> Json:
    return {"key": taint.key, "value": taint.value or "", "effect": taint.effect}


def _extend(fields: Json, name: str, more: list[Json]) -> None:
    """With a new list, since the old one is the template's."""
    if more:
        fields[name] = [*fields.get(name, ()), *more]
