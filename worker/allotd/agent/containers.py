"""Runs an attempt in a container, through the command line that Podman and Docker share.

Where the two differ, a task is made to work under both, or to fail with the same cause.
"""

import errno
import math
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from allotd.agent import cgroups, processes
from allotd.agent.records import NOT_FOUND, NOT_RUNNABLE, VARIABLES_FILE, AttemptOutcome, Container, Launch
from allotd.messages.events import Used
from allotd.messages.words import quantity

ENGINES = ("podman", "docker")

_ENGINE_FAILED = 125  # the status of `run` itself, though a command can exit with it too
_KILLED = 128 + signal.SIGKILL
_ENGINE_SECONDS = 60
_LEAST_MEMORY = 6 << 20  # Docker refuses less
_DISK_ERRORS = [os.strerror(number).lower() for number in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)]
# All that Podman's and Docker's init processes print when they cannot run the command. Podman's then exits with 1.
_INIT_FAILED = re.compile(r"(ERROR \(catatonit:\d+\): failed to exec pid1|\[FATAL tini \(\d+\)\] exec .* failed): (.+)")


class _State(Struct, rename="pascal"):
    """What an engine knows of a container."""

    status: str
    exit_code: int
    killed_for_memory: bool = msgspec.field(name="OOMKilled")


def controllers(engine: str) -> list[str]:
    """Those that it can hold a container to. Without root, Podman refuses any that its user has not been delegated."""
    user = os.geteuid()
    delegated = Path(f"/sys/fs/cgroup/user.slice/user-{user}.slice/user@{user}.service/cgroup.controllers")
    if _is_podman(engine) and user != 0 and delegated.exists():
        return [name for name in cgroups.CONTROLLERS if name in delegated.read_text().split()]
    return list(cgroups.CONTROLLERS)


def run_command(launch: Launch, environment: Mapping[str, str], gpus: Sequence[str], flags: Sequence[str]) -> list[str]:
    """What runs `launch.command` in its container. The operator's `flags` win over all but a tenant's user.

    The container has the host's network, on which the pool hands out ports. Its client passes signals on to it.
    """
    container = launch.container
    assert container
    options = [f"--name={container.name}", "--network=host", "--init"]
    options.append("--log-driver=none")  # the engine's copy of the output would have no limit
    if container.variables is None:
        options += [f"--env={name}={value}" for name, value in environment.items()]
    else:
        options.append(f"--env-file={os.path.join(launch.directory, VARIABLES_FILE)}")
    options += [f"--env={name}" for name in launch.secrets]  # the engine takes each value from its own environment
    options += _limits(container.engine, launch.cpu, launch.memory)
    if _is_podman(container.engine):
        options.append(f"--stop-timeout={math.ceil(launch.grace)}")  # for when systemd stops it, at a shutdown
        options += [f"--device=nvidia.com/gpu={gpu}" for gpu in gpus]
    else:
        # Docker stops its containers when it restarts. One that exited with 0 on SIGTERM would look finished.
        options.append("--stop-signal=SIGKILL")
        if gpus:
            options.append(f'--gpus="device={",".join(gpus)}"')  # Docker reads this as CSV, hence the quotes
    return [container.engine, "run", *options, *flags, *_confinement(container), "--", container.image, *launch.command]


def explain(container: Container, memory: int | None, outcome: AttemptOutcome, errors: str) -> AttemptOutcome:
    """The outcome of the engine's client, with what the engine knows. `errors` is the start of its standard error.

    This blocks.
    """
    if outcome.stopped:
        return outcome
    status = outcome.result.get("exit")
    state = _state(container)
    said = last_line(errors)
    init_failure = _INIT_FAILED.fullmatch(said)
    was_refused = status == _ENGINE_FAILED if state is None else state.status == "created"

    if state and state.killed_for_memory:
        return _at_its_limit(outcome, memory, cgroups.memory_error(memory))
    if status == 0:
        return outcome
    if state is None or was_refused:
        fault = hosts_fault(container.engine, said if was_refused else "")
        if fault:
            return _blame_the_host(outcome, fault)
    if "error" in outcome.result:
        return outcome
    if was_refused:
        return _with(outcome, exit=_ENGINE_FAILED, error=f"its container could not be started: {said}")
    client_was_cut_off = state is not None and status == _ENGINE_FAILED and state.exit_code != status
    if client_was_cut_off or (status == _KILLED and _ended_before_a_restart(container)):
        return _blame_the_host(outcome, "the container engine was stopped or restarted")
    if init_failure:
        cause = init_failure[2]
        status = NOT_FOUND if cause == os.strerror(errno.ENOENT) else NOT_RUNNABLE
        return _with(outcome, exit=status, error=f"it could not be started in its image: {cause}")
    if status == _KILLED and memory:
        # Podman does not report a kill for memory under version 1 control groups.
        cause = f"it was killed, most likely for memory: its limit is {quantity('memory', memory)}"
        return _at_its_limit(outcome, memory, cause)
    if status == _KILLED:
        return _with(outcome, error="it was killed")
    return outcome


def hosts_fault(engine: str, refusal: str) -> str | None:
    """What is wrong with this machine, if that is why the engine has refused something in these words. This blocks."""
    if any(error in refusal.lower() for error in _DISK_ERRORS):
        return f"the container engine cannot use its disk: {refusal}"
    answer = _ask(engine, "container", "ls", "--quiet")
    if answer.returncode != 0:
        return f"the container engine is not working: {last_line(answer.stderr)}"
    return None


def running_as(container: Container) -> tuple[str, int] | None:
    """Its id and its first process, if it runs. This blocks."""
    answer = _ask(container.engine, "container", "inspect", "--format={{.Id}} {{.State.Pid}}", container.name)
    id, _, pid = answer.stdout.strip().partition(" ")
    return (id, int(pid)) if pid.isdigit() and int(pid) else None


def remove(container: Container) -> None:
    """Kills it first, if it runs. This blocks."""
    at_once = ["--time=0"] if _is_podman(container.engine) else []
    _ask(container.engine, "container", "rm", "--force", "--volumes", *at_once, container.name)


def last_line(errors: str) -> str:
    """The cause in what an engine printed, which follows any warnings. Docker adds a pointer to its help."""
    lines = [line for line in errors.splitlines() if line.strip() and "--help'" not in line]
    return lines[-1] if lines else ""


def _confinement(container: Container) -> list[str]:
    """Holds a tenant's container to its user, whatever the image says and whatever set-user-ID programs it has.

    It gets no further groups, since an engine looks those up in the image, which may give any of them the id 0.
    """
    if container.user is None:
        return []
    options = [f"--user={container.user}", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    if _is_podman(container.engine):
        options.append("--http-proxy=false")  # the agent's proxy variables may hold a password
    return options


def _limits(engine: str, cpu: float | None, memory: int | None) -> list[str]:
    """The same as a task outside a container has. Each engine has defaults of its own."""
    _, locked_bytes = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    options = [f"--ulimit=nofile={processes.most_open_files()}", f"--ulimit=memlock={locked_bytes}"]
    options += [f"--ulimit=nproc={_most_processes()}", "--pids-limit=-1"]
    enforced = controllers(engine)
    if cpu and "cpu" in enforced:
        # Docker refuses a `--cpus` that is more than the machine has, which a host may offer.
        options += [f"--cpu-period={cgroups.PERIOD_MICROSECONDS}", f"--cpu-quota={cgroups.quota_microseconds(cpu)}"]
    if memory and "memory" in enforced:
        limit = max(memory, _LEAST_MEMORY)
        options += [f"--memory={limit}", f"--memory-swap={limit}"]
    # Shared memory counts as the task's memory. NCCL and data loaders need more than the default 64 MB.
    options.append(f"--shm-size={memory or psutil.virtual_memory().total // 2}")
    return options


def _most_processes() -> int:
    """Podman lowers its own limit to the number of process ids, and may not be allowed to raise it again."""
    process_ids = int(Path("/proc/sys/kernel/pid_max").read_text())
    _, hard = resource.getrlimit(resource.RLIMIT_NPROC)
    return process_ids if hard == resource.RLIM_INFINITY else min(hard, process_ids)


def _state(container: Container) -> _State | None:
    answer = _ask(container.engine, "container", "inspect", "--format={{json .State}}", container.name)
    try:
        return msgspec.json.decode(answer.stdout, type=_State)
    except msgspec.DecodeError:
        return None


def _ended_before_a_restart(container: Container) -> bool:
    """Docker's daemon keeps its events in memory, so a new one has not heard of the container's end."""
    if _is_podman(container.engine):
        return False
    filters = [f"--filter=container={container.name}", "--filter=event=die"]
    return not _ask(container.engine, "events", "--since=1", f"--until={time.time():.6f}", *filters).stdout


def _with(outcome: AttemptOutcome, **result: object) -> AttemptOutcome:
    return msgspec.structs.replace(outcome, result=outcome.result | result)


def _at_its_limit(outcome: AttemptOutcome, memory: int | None, error: str) -> AttemptOutcome:
    """It may have got there between two measurements."""
    return msgspec.structs.replace(_with(outcome, error=error), used=Used(peak_memory=memory or None))


def _blame_the_host(outcome: AttemptOutcome, cause: str) -> AttemptOutcome:
    return msgspec.structs.replace(AttemptOutcome.of_host_fault(cause), output_size=outcome.output_size)


def _is_podman(engine: str) -> bool:
    return Path(engine).name == "podman"


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, errors="replace", timeout=_ENGINE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, _ENGINE_FAILED, "", str(error))
