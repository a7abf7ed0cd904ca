"""What this machine has."""

import os
import platform
import re
import socket
import subprocess
from typing import NamedTuple

import psutil

from allotd.connection import CannotRunError, Connection
from allotd.messages.wire import Resources

_NVIDIA_SMI = ["nvidia-smi", "--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader"]
_NVIDIA_SMI_SECONDS = 60
_KEPT_MEMORY = 0.05  # of the machine's, for the system and the agent


class Gpu(NamedTuple):
    number: str  # as nvidia-smi counts them
    uuid: str
    name: str
    driver: str

    @property
    def model(self) -> str:
        """`h100` for an NVIDIA H100 80GB HBM3, and `rtx-4090` for a GeForce RTX 4090."""
        words = re.sub(r"\b(nvidia|tesla|geforce|quadro)\b", "", self.name.lower()).replace("-", " ").split()
        numbered = next((index for index, word in enumerate(words) if re.search(r"\d", word)), len(words))
        return "-".join(words[: numbered + 1] + [word for word in words if word in ("ti", "super", "ada")])


def find_gpus() -> list[Gpu]:
    """NVIDIA's. If the agent itself has CUDA_VISIBLE_DEVICES, only those."""
    try:
        done = subprocess.run(_NVIDIA_SMI, capture_output=True, text=True, timeout=_NVIDIA_SMI_SECONDS, check=True)
    except FileNotFoundError:
        return []
    except (OSError, subprocess.SubprocessError) as error:
        raise CannotRunError(f"nvidia-smi cannot list the GPUs; mend it, or give --resources: {error}") from None
    gpus = [Gpu(*line.split(", ")) for line in done.stdout.splitlines() if line.count(", ") == 3]
    visible = visible_devices()
    return gpus if visible is None else [gpu for name in visible for gpu in gpus if name in (gpu.number, gpu.uuid)]


def visible_devices() -> list[str] | None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if visible is None else visible.replace(",", " ").split()


def resources(gpus: list[Gpu]) -> Resources:
    cpu = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
    memory = int(psutil.virtual_memory().total * (1 - _KEPT_MEMORY)) >> 20 << 20
    return {"cpu": cpu, "memory": memory, **({"gpu": len(gpus)} if gpus else {})}


def labels(gpus: list[Gpu]) -> dict[str, str]:
    found = {"arch": platform.machine(), "os": platform.system().lower()}
    if gpus:
        found |= {"model": "+".join(sorted({gpu.model for gpu in gpus})), "driver": gpus[0].driver}
    return found


def address(connection: Connection) -> str:
    """The one from which it reaches Kafka, and so the likeliest that other hosts can reach."""
    for broker in connection.addresses:
        host = re.sub(r":\d+$", "", broker).strip("[]")
        try:
            family, kind, _, _, peer = min(socket.getaddrinfo(host, 9092, type=socket.SOCK_DGRAM))
            with socket.socket(family, kind) as probe:
                probe.connect(peer)  # this only picks a route: nothing is sent
                return str(probe.getsockname()[0])
        except OSError:
            continue
    raise CannotRunError(f"there is no route to {connection.brokers}")
