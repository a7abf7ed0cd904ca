"""Whether a task can start. The pool hands room on as soon as it orders a stop, but a process takes time to end."""

from collections.abc import Collection, Mapping

from allotd.messages.events import TaskAssigned

_ROUNDING = 1e-6


def is_free(
    task: TaskAssigned,
    running: Collection[TaskAssigned],
    stopping: Collection[TaskAssigned],
    capacity: Mapping[str, float],
) -> bool:
    """Only a stop is waited for: where running tasks overfill the host, the pool has said that they may."""
    present = (*running, *stopping, task)
    ports = set(task.ports or ())
    gpus = set(task.gpus or ())
    for other in stopping:
        if other.id == task.id or not ports.isdisjoint(other.ports or ()):
            return False
        for gpu in gpus.intersection(other.gpus or ()):
            if sum(gpu_share(each) for each in present if gpu in (each.gpus or ())) > 1 + _ROUNDING:
                return False
    contested = {name for other in stopping for name, amount in other.resources.items() if amount} - {"gpu"}
    return all(
        sum(each.resources.get(name, 0) for each in present) <= capacity.get(name, 0) + _ROUNDING
        for name in contested
        if task.resources.get(name)
    )


def gpu_share(task: TaskAssigned) -> float:
    """Of each of its devices."""
    return min(task.resources.get("gpu", 0), 1)
