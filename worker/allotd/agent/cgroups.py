"""Holds an attempt to its cpu and memory, with version 2 or version 1 of Linux's control groups."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

CONTROLLERS = ("cpu", "memory")

_PERIOD_MICROSECONDS = 100_000
_LEAST_QUOTA_MICROSECONDS = 1_000  # the kernel refuses less


def find_parents(mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> dict[str, Path]:
    """For each controller that this process can use, the group under which it may make others."""
    if not membership.exists():
        return {}
    lines = (line.split(":", 2) for line in membership.read_text().splitlines())
    own = {controller: path.lstrip("/") for _, names, path in lines for controller in names.split(",")}
    if (mount / "cgroup.controllers").exists():
        return _version_2_parents(mount, mount / own[""])
    groups = {name: mount / name / own[name] for name in CONTROLLERS if name in own}
    return {name: group for name, group in groups.items() if os.access(group, os.W_OK)}


def _version_2_parents(root: Path, own: Path) -> dict[str, Path]:
    """A group that has processes of its own cannot hand controllers down, unless it is the machine's root."""
    for parent in (root, own):
        with contextlib.suppress(OSError):
            offered = [name for name in CONTROLLERS if name in (parent / "cgroup.controllers").read_text().split()]
            if parent == own and (parent / "cgroup.type").exists():  # the machine's root has no type
                (own / "agent").mkdir(exist_ok=True)
                (own / "agent/cgroup.procs").write_text(str(os.getpid()))
            (parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))
            return dict.fromkeys(offered, parent)
    return {}


class ControlGroup:
    """One attempt's. Under version 2, all controllers have the same directory."""

    def __init__(self, directories: Mapping[str, str]) -> None:
        self._by_controller = {controller: Path(directory) for controller, directory in directories.items()}
        self._directories = set(self._by_controller.values())

    def create(self, cpu: float | None, memory: int | None) -> None:
        for directory in self._directories:
            directory.mkdir(exist_ok=True)
        if cpu and (group := self._by_controller.get("cpu")):
            quota = max(round(cpu * _PERIOD_MICROSECONDS), _LEAST_QUOTA_MICROSECONDS)
            _set(group, {"cpu.max": f"{quota} {_PERIOD_MICROSECONDS}", "cpu.cfs_quota_us": quota})
        if memory and (group := self._by_controller.get("memory")):
            _set(group, {"memory.max": memory, "memory.swap.max": 0, "memory.oom.group": 1})
            _set(group, {"memory.limit_in_bytes": memory, "memory.memsw.limit_in_bytes": memory})

    def enter(self) -> None:
        for directory in self._directories:
            (directory / "cgroup.procs").write_text(str(os.getpid()))

    def pids(self) -> set[int]:
        return {int(line) for line in self._lines("cgroup.procs")}

    def killed_for_memory(self) -> bool:
        counts = dict(line.split() for line in self._lines("memory.events", "memory.oom_control"))
        return int(counts.get("oom_kill", 0)) > 0

    def remove(self) -> None:
        for directory in self._directories:
            with contextlib.suppress(OSError):
                directory.rmdir()

    def _lines(self, *names: str) -> Iterator[str]:
        for path in (directory / name for directory in self._directories for name in names):
            with contextlib.suppress(FileNotFoundError):
                yield from path.read_text().splitlines()


def _set(group: Path, settings: Mapping[str, object]) -> None:
    """Each version has its own files, and those for swap are there only if the kernel counts it."""
    for name, value in settings.items():
        if (group / name).exists():
            (group / name).write_text(str(value))
