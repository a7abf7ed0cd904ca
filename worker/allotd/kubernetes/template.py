"""The operator's pod template: what every task's pod has, besides what the task itself asks for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml
from lightkube.models.core_v1 import ContainerPort, EnvVar, PodSecurityContext, SecurityContext, Toleration, VolumeMount
from lightkube.models.meta_v1 import ObjectMeta

from allotd.connection import CannotRunError
from allotd.kubernetes.objects import TASK_CONTAINER

Json = dict[str, Any]

# Each task decides these, or the pool does.
_OWN_METADATA = ("name", "generateName", "namespace", "finalizers")
_OWN_SPEC = (
    *("nodeName", "nodeSelector", "affinity", "schedulingGates", "resources"),
    *("restartPolicy", "terminationGracePeriodSeconds", "activeDeadlineSeconds"),
)
_OWN_CONTAINER = ("image", "command", "args", "resources", "restartPolicy")


@dataclass(frozen=True)
class Template:
    metadata: Json = field(default_factory=dict)
    spec: Json = field(default_factory=dict)  # without `containers`
    container: Json = field(default_factory=dict)


class _File(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    api_version: Literal["v1"] = "v1"
    kind: Literal["Pod"] = "Pod"
    metadata: Json | None = None
    spec: Json | None = None


class _MergedSpec(msgspec.Struct, rename="camel"):
    """The fields that are read or added to."""

    security_context: PodSecurityContext | None = None
    tolerations: list[Toleration] = []
    volumes: list[Json] = []


class _MergedContainer(msgspec.Struct, rename="camel"):
    env: list[EnvVar] = []
    ports: list[ContainerPort] = []
    security_context: SecurityContext | None = None
    volume_mounts: list[VolumeMount] = []


def read_template(path: Path) -> Template:
    """This checks its form. The API server checks the rest, and finds fields that do not exist."""
    try:
        documents = [each for each in yaml.safe_load_all(path.read_bytes()) if each is not None]
        if len(documents) != 1:
            raise ValueError(f"it has {len(documents)} documents, and should have one Pod")
        return _template_in(msgspec.convert(documents[0], _File))
    except OSError as error:
        raise CannotRunError(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        raise CannotRunError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise CannotRunError(f"{path} is not a pod template: {error}") from None


def _template_in(file: _File) -> Template:
    metadata = _without_nulls(file.metadata or {})
    spec = _without_nulls(file.spec or {})
    containers = _checked(spec.pop("containers", []), list[Json], "spec.containers")
    if len(containers) > 1:
        raise ValueError(
            "it may have one container, the task's. Put a sidecar in `initContainers`, with `restartPolicy: Always`"
        )
    container = _without_nulls(containers[0] if containers else {}) | {"name": TASK_CONTAINER}
    _refuse("metadata", metadata, _OWN_METADATA)
    _refuse("spec", spec, _OWN_SPEC)
    _refuse("spec.containers[0]", container, _OWN_CONTAINER)
    _checked(metadata, ObjectMeta, "metadata")
    _checked(spec, _MergedSpec, "spec")
    _checked(container, _MergedContainer, "spec.containers[0]")
    return Template(metadata, spec, container)


def _without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _refuse(where: str, given: Json, own: tuple[str, ...]) -> None:
    for name in own:
        if name in given:
            raise ValueError(f"leave out {where}.{name}, which allotd decides for each task")


def _checked(value: object, form: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, form)
    except msgspec.ValidationError as error:
        said = str(error)
        raise ValueError(said.replace("`$", f"`{where}") if "`$" in said else f"{said} - at `{where}`") from None
