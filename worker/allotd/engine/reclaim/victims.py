"""Running work that may be evicted, and which of it to take so as to free some amounts."""

from collections.abc import Callable, Iterable, Sequence
from operator import ge

from msgspec import Struct

from allotd.kernels.rows import PLENTY
from allotd.state.groups import Group
from allotd.state.work import Task


class Victim(Struct, eq=False, gc=False):
    """A task, or all that runs of a job."""

    tasks: list[Task]
    group: Group
    priority: int
    is_own: bool  # of the newcomer's group; borrowers go before those
    size: float  # what it frees, in shares of the pool
    wear: tuple[int, int]  # the most of its tasks'


Cost = Callable[[Victim], tuple[object, ...]]  # among victims of one size, the lowest goes first
_Offer = tuple[Victim, Sequence[int]]  # with what it frees of each thing that is lacking


def wear(task: Task) -> tuple[int, int]:
    """Its attempts, which count as a great many on its last; and how early it started."""
    return PLENTY if task.on_last_attempt else task.attempt, -task.started


def size_of(victims: Iterable[Victim]) -> float:
    return round(sum([victim.size for victim in victims]), 12)


def covering(offers: list[_Offer], lacking: Sequence[int], cost: Cost) -> list[Victim] | None:
    """Victims that free what is lacking, and little more. In each group the lowest priority goes first."""
    offers = [offer for offer in offers if any(map(min, offer[1], lacking))]
    first = _by_level(offers)[0] if offers else []
    if not (one := _smallest_enough(first, lacking, cost)):
        return _several(offers, lacking, cost)
    several = _several([offer for offer in first if offer[0].size < one.size], lacking, cost)
    return several if several and size_of(several) < size_of([one]) else [one]


def _by_level(offers: list[_Offer]) -> list[list[_Offer]]:
    """Each group's lowest priority, then each one's next; the newcomer's own group after all others."""
    if len({(victim.is_own, victim.priority) for victim, _ in offers}) == 1:
        return [offers]
    priorities: dict[Group, set[int]] = {}
    for victim, _ in offers:
        priorities.setdefault(victim.group, set()).add(victim.priority)
    ranks = {(group, p): rank for group, own in priorities.items() for rank, p in enumerate(sorted(own))}
    levels: dict[tuple[bool, int], list[_Offer]] = {}
    for victim, freed in offers:
        levels.setdefault((victim.is_own, ranks[victim.group, victim.priority]), []).append((victim, freed))
    return [levels[level] for level in sorted(levels)]


def _smallest_enough(offers: list[_Offer], lacking: Sequence[int], cost: Cost) -> Victim | None:
    if not (enough := [victim for victim, freed in offers if all(map(ge, freed, lacking))]):
        return None
    least = min([victim.size for victim in enough])
    alike = [victim for victim in enough if victim.size == least]
    return min(alike, key=cost) if len(alike) > 1 else alike[0]


def _several(offers: list[_Offer], lacking: Sequence[int], cost: Cost) -> list[Victim] | None:
    def preference(offer: _Offer) -> tuple[object, ...]:
        victim, freed = offer
        if (key := (victim.size, *freed)) not in worth:
            useful = sum(min(has / lacks, 1) for has, lacks in zip(freed, lacking, strict=True))
            worth[key] = round(useful / (victim.size or 1), 6)
        own = cost(victim)
        return -worth[key], own[0], -victim.size, own

    in_all = map(sum, zip(*[freed for _, freed in offers], strict=True))
    if not (offers and all(map(ge, in_all, lacking))):
        return None
    chosen: list[Victim] = []
    worth: dict[object, float] = {}
    left = list(lacking)
    for level in _by_level(sorted(offers, key=preference)):
        for index, (victim, freed) in enumerate(level):
            if all(map(ge, freed, left)):
                return [*chosen, _smallest_enough(level[index:], left, cost) or victim]
            if any(has and lacks > 0 for has, lacks in zip(freed, left, strict=True)):
                chosen.append(victim)
                left = [lacks - has for has, lacks in zip(freed, left, strict=True)]
    return None
