"""Holds an attempt to its cpu and memory, with version 2 or version 1 of Linux's control groups."""

import contextlib
import errno
import functools
import os
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from allotd.messages.words import quantity

CONTROLLERS = ("cpu", "memory")

_LEAF = "agent"  # under version 2, the group beside the attempts' own that has the agent and its supervisors
_TASKS_SERVICE = "allotd-tasks.service"
_TASKS_SERVICE_SETTINGS = (
    "Type=exec",
    "Delegate=cpu memory",
    "OOMPolicy=continue",
    "TasksMax=infinity",
    "After=network-online.target remote-fs.target",
    "TimeoutStopSec=10min",
)
PERIOD_MICROSECONDS = 100_000
_LEAST_QUOTA_MICROSECONDS = 1_000  # the kernel refuses less
# Limits under which the supervisor is neither held up nor killed while it visits a group.
_HARMLESS_CPU = 1
_HARMLESS_MEMORY = 256 << 20


def find_parents(mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> dict[str, Path]:
    """For each controller that this process can use, the group under which it may make others."""
    if not membership.exists():
        return {}
    own = _memberships(str(membership))
    if (mount / "cgroup.controllers").exists():
        try:
            return _version_2_parents(_group_for_tasks(mount, mount / own[""]))
        except (OSError, subprocess.SubprocessError):
            return {}
    groups = {name: mount / name / own[name] for name in CONTROLLERS if name in own}
    return {name: group for name, group in groups.items() if os.access(group, os.W_OK)}


def _group_for_tasks(mount: Path, own: Path) -> Path:
    """The agent's own, unless that is the top group of a systemd unit. Root then starts a service for its tasks.

    systemd cannot start a unit again while its top group hands controllers down, and `DelegateSubgroup=`, which avoids
    that, came only with version 254.
    """
    if own.suffix not in (".service", ".scope") or os.geteuid() != 0:
        return own
    group = mount / "system.slice" / _TASKS_SERVICE
    if not group.exists():
        properties = [f"--property={setting}" for setting in _TASKS_SERVICE_SETTINGS]
        command = ["systemd-run", "--collect", f"--unit={_TASKS_SERVICE}", *properties, "sleep", "infinity"]
        subprocess.run(command, capture_output=True, check=True)
    return group


def _version_2_parents(own: Path) -> dict[str, Path]:
    """A group with processes of its own cannot hand controllers down, so they move to a leaf inside it."""
    is_machines_root = not (own / "cgroup.type").exists()
    if is_machines_root:  # no service manager has given the agent a group
        _hand_down_controllers(own)
        parent = own / "allotd"
        moving = [str(os.getpid())]
    else:
        parent = own.parent if own.name == _LEAF else own
        moving = (parent / "cgroup.procs").read_text().split()
    (parent / _LEAF).mkdir(parents=True, exist_ok=True)
    for pid in moving:
        with contextlib.suppress(ProcessLookupError):
            (parent / _LEAF / "cgroup.procs").write_text(pid)
    return dict.fromkeys(_hand_down_controllers(parent), parent)


def _hand_down_controllers(group: Path) -> list[str]:
    offered = [name for name in CONTROLLERS if name in (group / "cgroup.controllers").read_text().split()]
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))
    return offered


def quota_microseconds(cpu: float) -> int:
    """The time in each period that this many cpus come to."""
    return max(round(cpu * PERIOD_MICROSECONDS), _LEAST_QUOTA_MICROSECONDS)


def memory_error(limit: int | None) -> str:
    cause = f"its limit is {quantity('memory', limit)}" if limit else "the machine ran out"
    return f"it was killed for memory: {cause}"


def groups_of(pid: int, mount: Path = Path("/sys/fs/cgroup")) -> dict[str, Path]:
    """The groups that count a process's cpu time and memory, as `cpuacct` and `memory`. Empty once it has gone."""
    paths = _memberships(f"/proc/{pid}/cgroup")
    if (mount / "cgroup.controllers").exists() and "" in paths:
        return dict.fromkeys(("cpuacct", "memory"), mount / paths[""])
    return {name: mount / name / paths[name] for name in ("cpuacct", "memory") if name in paths}


def cpu_seconds(group: str) -> float | None:
    if nanoseconds := _lines(f"{group}/cpuacct.usage"):
        return round(int(nanoseconds[0]) / 1e9, 3)
    microseconds = _counts(f"{group}/cpu.stat").get("usage_usec")
    return None if microseconds is None else round(microseconds / 1e6, 3)


def peak_memory(group: str, largest_process: int = 0) -> int | None:
    """The group's peak, less the files that it has in the cache, which the kernel would give up rather than kill it.

    The cache may have grown since that peak, so `largest_process` is a floor. Version 2 has a peak from Linux 5.19 on.
    """
    peak = _lines(f"{group}/memory.max_usage_in_bytes") or _lines(f"{group}/memory.peak")
    if not peak:
        return None
    counts = _counts(f"{group}/memory.stat")
    cached = counts.get("active_file", 0) + counts.get("inactive_file", 0)
    return min(int(peak[0]), max(int(peak[0]) - cached, largest_process))


class LimitError(ValueError):
    """The kernel does not take the amount that a task asked for."""


class ControlGroup:
    """One attempt's. Under version 2, all controllers have the same directory."""

    def __init__(self, directories: Mapping[str, str], cpu: float | None = None, memory: int | None = None) -> None:
        self._by_controller = directories
        self._directories = set(directories.values())
        self._is_version_1 = any(_is_version_1(os.path.dirname(directory)) for directory in self._directories)
        self._cpu = cpu if "cpu" in directories else None
        self._memory = memory if "memory" in directories else None
        self.was_over_memory = False  # already when its limit was set

    @contextlib.contextmanager
    def visited(self) -> Iterator[None]:
        """Make the group, and be in it for the length of the block, so that a child is born there.

        The child could enter it instead, but only after a full fork of the interpreter, which costs twice as much as
        all the rest of a start. Limits that could harm this process are set just after it has left.
        """
        for directory in self._directories:
            os.mkdir(directory)
        cpu_is_harmless = not self._cpu or self._cpu >= _HARMLESS_CPU
        memory_is_harmless = not self._memory or self._memory >= _HARMLESS_MEMORY
        if cpu_is_harmless:
            self._limit_cpu()
        if memory_is_harmless:
            self._limit_memory()
        try:
            for directory in self._directories:
                self._move_to(directory)
            yield
        finally:
            for parent in map(os.path.dirname, self._directories):
                self._move_to(parent if self._is_version_1 else f"{parent}/{_LEAF}")
        if not cpu_is_harmless:
            self._limit_cpu()
        if not memory_is_harmless:
            self._limit_memory()
        if self._memory and not self._is_version_1:
            self._set("memory", "memory.oom.group", 1)

    def pids(self) -> set[int]:
        if not self._directories:
            return set()
        return set(map(int, _lines(f"{min(self._directories)}/cgroup.procs")))  # each directory has them all

    def killed_for_memory(self) -> bool:
        if "memory" not in self._by_controller:
            return False
        name = "memory.oom_control" if self._is_version_1 else "memory.events"
        return self.was_over_memory or _counts(f"{self._by_controller['memory']}/{name}").get("oom_kill", 0) > 0

    def peak_memory(self, largest_process: int) -> int:
        """Where no group counts its memory, that of its largest process is all that is known."""
        group = self._by_controller.get("memory")
        return (peak_memory(group, largest_process) if group else None) or largest_process

    def remove(self) -> None:
        for directory in self._directories:
            with contextlib.suppress(OSError):
                os.rmdir(directory)

    def _move_to(self, directory: str) -> None:
        # Moving one thread, as version 1 can, saves waiting for a lock over the whole machine. This process has one.
        _write(f"{directory}/{'tasks' if self._is_version_1 else 'cgroup.procs'}", 0)

    def _limit_cpu(self) -> None:
        if not self._cpu:
            return
        quota = quota_microseconds(self._cpu)
        if self._is_version_1:
            self._set("cpu", "cpu.cfs_quota_us", quota)
        else:
            self._set("cpu", "cpu.max", f"{quota} {PERIOD_MICROSECONDS}")

    def _limit_memory(self) -> None:
        if not self._memory:
            return
        if self._is_version_1:
            self._set("memory", "memory.limit_in_bytes", self._memory)
            self._set("memory", "memory.memsw.limit_in_bytes", self._memory)
        else:
            self._set("memory", "memory.swap.max", 0)
            self._set("memory", "memory.max", self._memory)

    def _set(self, controller: str, name: str, value: object) -> None:
        try:
            _write(f"{self._by_controller[controller]}/{name}", value)
        except FileNotFoundError:
            pass  # those for swap are there only if the kernel counts it
        except OSError as error:
            if error.errno == errno.EBUSY:  # version 1 refuses a limit that is passed already, where version 2 kills
                self.was_over_memory = True
            elif error.errno in (errno.EINVAL, errno.ERANGE):
                raise LimitError(f"the kernel refuses {value} for {name}") from None
            else:
                raise


@functools.cache
def _is_version_1(group: str) -> bool:
    return os.path.exists(f"{group}/tasks")


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def _memberships(file: str) -> dict[str, str]:
    """A process's group under each controller, from the mount. Version 2's is under the empty name."""
    lines = (line.split(":", 2) for line in _lines(file))
    return {controller: path.lstrip("/") for _, names, path in lines for controller in names.split(",")}


def _counts(path: str) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, _lines(path))}


def _lines(path: str) -> list[str]:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode().splitlines()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV, errno.ESRCH):  # the last two, if it went while it was open
            return []
        raise
