"""Selects victims that free some amounts, and little more."""

import math
from collections.abc import Sequence
from operator import ge

from allotd.engine.reclaim.costs import VictimCosts
from allotd.engine.reclaim.victims import Level, Victim, levels_of, total_size

Option = tuple[Victim, Sequence[int]]  # a victim, and what it frees of each amount that is lacking


def select_victims(options: list[Option], lacking: Sequence[int], costs: VictimCosts) -> list[Victim] | None:
    """Victims that free what is `lacking`, or None if all are not enough. One is preferred to several of its size."""
    options = [option for option in options if any(option[1])]
    if not options:
        return None
    first_level = _by_level(options)[0]
    single = _smallest_that_is_enough(first_level, lacking, costs)
    if single is None:
        return _several(options, lacking, costs)

    smaller = [option for option in first_level if option[0].size < single.size]
    if not smaller or _least_possible_size(smaller, lacking) >= total_size([single]):
        return [single]
    several = _several(smaller, lacking, costs)
    if several and total_size(several) < total_size([single]):
        return several
    return [single]


def _by_level(options: list[Option]) -> list[list[Option]]:
    """Splits them by the levels of their victims, the first to go first."""
    if len({(victim.is_own, victim.priority) for victim, _ in options}) == 1:
        return [options]
    level_of = levels_of([victim for victim, _ in options])
    levels: dict[Level, list[Option]] = {}
    for victim, freed in options:
        levels.setdefault(level_of[victim], []).append((victim, freed))
    return [levels[key] for key in sorted(levels)]


def _smallest_that_is_enough(options: list[Option], lacking: Sequence[int], costs: VictimCosts) -> Victim | None:
    enough = [victim for victim, freed in options if _is_enough(freed, lacking)]
    if not enough:
        return None
    least = min([victim.size for victim in enough])
    return costs.cheapest([victim for victim in enough if victim.size == least])


def _least_possible_size(options: list[Option], lacking: Sequence[int]) -> float:
    """A lower bound on the size of any of these that together are enough."""
    bound = 0.0
    for index, amount in enumerate(lacking):
        sizes_per_unit = [victim.size / freed[index] for victim, freed in options if freed[index]]
        bound = max(bound, amount * min(sizes_per_unit, default=math.inf))
    return round(bound, 12)


def _several(options: list[Option], lacking: Sequence[int], costs: VictimCosts) -> list[Victim] | None:
    """Takes the victims that free most for their size, level by level, until one more is enough for the rest."""
    freed_by_all = [sum(amounts) for amounts in zip(*[freed for _, freed in options], strict=True)]
    if not _is_enough(freed_by_all, lacking):
        return None

    def best_first(option: Option) -> tuple[object, ...]:
        victim, freed = option
        useful = sum([min(has / lacks, 1) for has, lacks in zip(freed, lacking, strict=True)])
        useful_for_its_size = round(useful / (victim.size or 1), 6)
        cost = costs.of(victim)
        return -useful_for_its_size, cost.minus_excess, -victim.size, cost

    chosen: list[Victim] = []
    left = list(lacking)
    for level in _by_level(sorted(options, key=best_first)):
        for index, (victim, freed) in enumerate(level):
            if _is_enough(freed, left):
                last = _smallest_that_is_enough(level[index:], left, costs)
                return [*chosen, last or victim]
            helps = any(has and lacks > 0 for has, lacks in zip(freed, left, strict=True))
            if helps:
                chosen.append(victim)
                left = [lacks - has for has, lacks in zip(freed, left, strict=True)]
    return None


def _is_enough(freed: Sequence[int], lacking: Sequence[int]) -> bool:
    return all(map(ge, freed, lacking))
