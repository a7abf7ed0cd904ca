"""Running work that may be evicted, and a plan to evict some."""

from collections.abc import Iterable

from msgspec import Struct

from allotd.kernels.rows import PLENTY
from allotd.state.groups import Group
from allotd.state.work import Place, Task, Work

# A task's attempts, and then how early it started. The higher is spared. No two running tasks have the same.
Seniority = tuple[int, int]
# Whether a victim is in the newcomer's group, and then how many lower priorities its group has. The lower goes first.
Level = tuple[bool, int]


class Victim(Struct, eq=False, gc=False):
    """A task, or all the running tasks of a job."""

    tasks: list[Task]
    group: Group
    priority: int
    is_own: bool  # it is in the newcomer's group
    size: float  # what it frees: its shares of the pool's resources, added up
    seniority: Seniority  # of its most senior task

    @property
    def is_lifted(self) -> bool:
        return self.tasks[0].slot < 0

    def is_outranked_by(self, newcomer: Work) -> bool:
        return self.is_own and self.priority < newcomer.terms.priority


class Eviction(Struct, gc=False):
    """A plan that makes room for a newcomer."""

    victims: list[Victim]
    places: list[Place]  # for the newcomer's tasks
    moves: dict[Task, Place] = {}  # tasks that are evicted too, but start again at once in these places


def seniority_of(task: Task) -> Seniority:
    """A task on its last attempt would fail if it were evicted, so it is senior to all that would not."""
    attempts = PLENTY if task.on_last_attempt else task.attempt
    return attempts, -task.started


def levels_of(victims: list[Victim]) -> dict[Victim, Level]:
    """Orders each group's lowest priority first, then each group's next, and so on. The newcomer's group is last.

    So priorities of different groups are never compared.
    """
    priorities: dict[Group, set[int]] = {}
    for victim in victims:
        priorities.setdefault(victim.group, set()).add(victim.priority)
    lower_priorities: dict[tuple[Group, int], int] = {}
    for group, its_priorities in priorities.items():
        for count, priority in enumerate(sorted(its_priorities)):
            lower_priorities[group, priority] = count
    return {victim: (victim.is_own, lower_priorities[victim.group, victim.priority]) for victim in victims}


def total_size(victims: Iterable[Victim]) -> float:
    """Rounded, so that two halves are as large as a whole."""
    return round(sum([victim.size for victim in victims]), 12)


def tasks_of(victims: Iterable[Victim]) -> list[Task]:
    return [task for victim in victims for task in victim.tasks]
