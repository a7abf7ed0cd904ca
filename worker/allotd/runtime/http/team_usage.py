"""What each top-level group used on each of the last days."""

from collections import defaultdict

from msgspec import Struct

from allotd.messages.quantities import plain, resource_order
from allotd.runtime.pool_reader import Steps
from allotd.state.pool import Pool
from allotd.state.usage import DAY, OTHERS, Seconds

_DAYS = 14
_MOST_TEAMS = 7  # the page has as many colours


class TeamSeries(Struct):
    group: str | None  # None for all the smaller teams together
    seconds: list[float]  # the amount times seconds, for each day


class TeamUsage(Struct):
    resource: str
    resources: list[str]
    days: list[int]  # since 1970, in UTC
    teams: list[TeamSeries]  # the largest first


def team_usage(resource: str, now: float, pool: Pool) -> Steps[TeamUsage]:
    """With no resource, it is GPUs if any were used, because those are what teams compete for."""
    now = max(now, pool.time)
    days = list(range(int(now // DAY) - _DAYS + 1, int(now // DAY) + 1))
    used = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(lambda: [0.0] * _DAYS))
    for index, day in enumerate(days):
        for path, seconds in _used_on(day, now, pool).items():
            for name, amount in seconds.items():
                used[name][path.partition("/")[0]][index] += plain(name, round(amount))
        yield
    resources = sorted(used, key=lambda name: (name == "tasks", resource_order(name)))
    if resource not in used:
        resource = "gpu" if "gpu" in used else next(iter(resources), "")
    by_team = used[resource]
    largest = sorted(by_team.keys() - {OTHERS}, key=lambda team: (-sum(by_team[team]), team))[:_MOST_TEAMS]
    teams = [TeamSeries(team, by_team.pop(team)) for team in largest]
    if by_team:
        teams.append(TeamSeries(None, list(map(sum, zip(*by_team.values(), strict=True)))))
    return TeamUsage(resource, resources, days, teams)


def _used_on(day: int, now: float, pool: Pool) -> Seconds:
    """By groups that do not overlap. `Pool.usage` looks at every group, so a day that is closed is read directly."""
    if day < pool.time // DAY:
        return pool.groups.accounts.history.on(day)
    return {path: seconds for path, seconds in pool.usage(day, day, now).items() if "/" not in path}
