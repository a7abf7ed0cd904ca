"""Running work that may be evicted, and which of it to take so as to free some amounts."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from allotd.state.groups import Group
from allotd.state.work import Task


class Victim(NamedTuple):
    """A task, or all that runs of a job."""

    tasks: list[Task]
    group: Group
    priority: int
    is_own: bool  # of the newcomer's group; borrowers go before those
    size: float  # what it frees, in shares of the pool
    wear: tuple[int, int]  # its attempts, which count as a great many on its last; and how early it started


Cost = Callable[[Victim], tuple[object, ...]]  # among victims of one size, the lowest goes first


def size_of(victims: Iterable[Victim]) -> float:
    return round(sum(victim.size for victim in victims), 12)


def covering(offers: list[tuple[Victim, Sequence[int]]], lacking: Sequence[int], cost: Cost) -> list[Victim] | None:
    """Victims that free what is lacking, and little more. In each group the lowest priority goes first."""
    offers = [(victim, freed) for victim, freed in offers if any(map(min, freed, lacking))]
    priorities: dict[Group, set[int]] = {}
    for victim, _ in offers:
        priorities.setdefault(victim.group, set()).add(victim.priority)
    levels = {(group, p): level for group, own in priorities.items() for level, p in enumerate(sorted(own))}

    def level(victim: Victim) -> tuple[bool, int]:
        return victim.is_own, levels[victim.group, victim.priority]

    first = min((level(victim) for victim, _ in offers), default=None)
    at_first = [offer for offer in offers if level(offer[0]) == first]
    if not (one := _smallest_enough(at_first, lacking, cost)):
        return _several(offers, lacking, level, cost)
    several = _several([offer for offer in at_first if offer[0].size < one.size], lacking, level, cost)
    return several if several and size_of(several) < size_of([one]) else [one]


def _smallest_enough(offers: list[tuple[Victim, Sequence[int]]], lacking: Sequence[int], cost: Cost) -> Victim | None:
    enough = [victim for victim, freed in offers if all(map(int.__ge__, freed, lacking))]
    least = min((victim.size for victim in enough), default=0.0)
    alike = [victim for victim in enough if victim.size == least]
    return min(alike, key=cost) if len(alike) > 1 else next(iter(alike), None)


def _several(
    offers: list[tuple[Victim, Sequence[int]]], lacking: Sequence[int], level: Callable[[Victim], object], cost: Cost
) -> list[Victim] | None:
    def preference(offer: tuple[Victim, Sequence[int]]) -> tuple[object, ...]:
        victim, useful = offer[0], sum(min(has / lacks, 1) for has, lacks in zip(offer[1], lacking, strict=True))
        return level(victim), -round(useful / (victim.size or 1), 6), *cost(victim)[:1], -victim.size, cost(victim)

    if any(sum(freed[at] for _, freed in offers) < lacks for at, lacks in enumerate(lacking)):
        return None
    chosen, left, offers = list[Victim](), list(lacking), sorted(offers, key=preference)
    for index, (victim, freed) in enumerate(offers):
        if all(map(int.__ge__, freed, left)):
            rest = [offer for offer in offers[index:] if level(offer[0]) == level(victim)]
            return [*chosen, _smallest_enough(rest, left, cost) or victim]
        if any(has and lacks > 0 for has, lacks in zip(freed, left, strict=True)):
            chosen.append(victim)
            left = [lacks - has for has, lacks in zip(freed, left, strict=True)]
    return None
