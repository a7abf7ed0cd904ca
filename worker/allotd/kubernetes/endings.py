"""What a pod's status says of its attempt: that it goes on, or how it ended and who was to blame."""

from lightkube.models.core_v1 import ContainerStateTerminated, ContainerStateWaiting

from allotd.agent.cgroups import memory_error
from allotd.agent.records import NOT_FOUND, NOT_RUNNABLE, AttemptOutcome
from allotd.kubernetes.objects import Pod
from allotd.messages.events import TaskAssigned

_MESSAGE_CHARACTERS = 1_000
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_START_FAILURES = ("StartError", "ContainerCannotRun")
_LOST = ("ContainerStatusUnknown", "Unknown")  # after the node or its runtime has restarted
# The kubelet gives these causes only in words.
_WILL_PASS = ("pull QPS exceeded", "failed to sync")
_OVER_ITS_DISK = (
    "exceeded its local ephemeral storage limit",
    "ephemeral local storage usage exceeds",
    "Usage of EmptyDir volume",
)


def has_run(pod: Pod) -> bool:
    """Whether the task's command was started, and so has a log."""
    state = pod.task_state
    if state.terminated:
        return state.terminated.reason not in (*_START_FAILURES, "ContainerStatusUnknown")
    return state.running is not None


def outcome_of(pod: Pod, task: TaskAssigned, *, exited_before_deletion: bool) -> AttemptOutcome | None:
    """None while it goes on.

    A task that saves its state on SIGTERM exits with 0, and the pod keeps no exact time of its deletion. So an exit
    is the task's own only if it was seen before the deletion was.
    """
    if pod.is_being_deleted and not exited_before_deletion:
        causes = [each.message for each in pod.status.conditions if each.type == "DisruptionTarget"]
        return _hosts_fault(f"its pod was evicted: {causes[0]}" if causes else "its pod was deleted")
    if pod.is_terminal and pod.status.reason:
        return _ended_by_kubelet(pod)
    # A kubelet that kills a container gives its reason only with the pod's last phase. But a container that a webhook
    # has added may keep the pod from ever reaching that.
    is_settled = pod.is_terminal or pod.is_being_deleted or len(pod.status.container_statuses) > 1
    if pod.task_exit and is_settled:
        return _exited(pod.task_exit, task)
    if pod.status.phase == "Succeeded":
        return AttemptOutcome({"exit": 0})
    if pod.is_terminal:
        return _hosts_fault("its pod failed before the task could start, as when an init container fails")
    waiting = pod.task_state.waiting
    return _cannot_start(waiting) if waiting else None


def why_not_started(pod: Pod | None) -> str:
    waiting = pod.task_state.waiting if pod else None
    return ": ".join(filter(None, (waiting.reason, waiting.message))) if waiting else "the kubelet has not taken it up"


def _ended_by_kubelet(pod: Pod) -> AttemptOutcome:
    cause = f"the kubelet ended or refused its pod: {pod.status.reason}: {pod.status.message}"
    is_its_own_doing = any(words in pod.status.message for words in _OVER_ITS_DISK)
    return _failure(cause) if is_its_own_doing else _hosts_fault(cause)


def _exited(exit: ContainerStateTerminated, task: TaskAssigned) -> AttemptOutcome:
    if exit.reason == "OOMKilled":
        cause = memory_error(int(task.resources.get("memory", 0)))
        return AttemptOutcome({"exit": exit.exitCode, "error": f"{cause} (OOMKilled)"})
    if exit.reason in _LOST:
        return _hosts_fault("its node lost its container, as after a restart")
    if exit.reason not in _START_FAILURES:
        return AttemptOutcome({"exit": exit.exitCode})
    said = exit.message or ""
    _, is_about_its_program, cause = said.partition("exec: ")
    if not is_about_its_program:
        return _failure(f"its container could not be started: {said}")
    status = NOT_FOUND if "not found" in cause or "no such file" in cause else NOT_RUNNABLE
    return AttemptOutcome({"exit": status} | _failure(f"it could not be started in its image: {cause}").result)


def _cannot_start(waiting: ContainerStateWaiting) -> AttemptOutcome | None:
    """The kubelet would try for ever. The pool's own retries take the place of that."""
    said = waiting.message or ""
    if any(words in said for words in _WILL_PASS):
        return None
    if "no space left on device" in said:
        return _hosts_fault(f"its node's disk is full: {said}")
    if waiting.reason in _PULL_FAILURES:
        return _failure(f"its image could not be pulled: {said}")
    if waiting.reason == "CreateContainerConfigError" or "no command specified" in said:
        return _failure(f"its container could not be started: {said}")
    return None


def _failure(cause: str) -> AttemptOutcome:
    return AttemptOutcome({"error": cause[:_MESSAGE_CHARACTERS]})


def _hosts_fault(cause: str) -> AttemptOutcome:
    return AttemptOutcome.of_host_fault(cause[:_MESSAGE_CHARACTERS])
