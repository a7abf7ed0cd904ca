import pytest

from allotd.runtime.http.team_usage import team_usage
from allotd.state.usage import DAY
from tests.engine.kit import Bench, finish, host, task


def result(steps):
    with pytest.raises(StopIteration) as end:
        while True:
            next(steps)
    return end.value.value


def test_each_day_has_each_teams_use_also_while_the_pool_has_no_rounds():
    bench = Bench(host("oak", cpu=8, gpu=8), task("train", group="ml/vision", gpu=2), task("site", group="web", cpu=3))
    bench.send(finish("site"), task("tune", group="ml", gpu=1), at=1.5 * DAY)
    usage = result(team_usage("", 3.25 * DAY, bench.pool))
    assert (usage.resource, usage.resources, usage.days[-4:]) == ("gpu", ["cpu", "gpu", "tasks"], [0, 1, 2, 3])
    assert [(team.group, team.seconds[-5:]) for team in usage.teams] == [
        ("ml", [0, 2 * DAY, 2.5 * DAY, 3 * DAY, 0.75 * DAY])
    ]
    (web,) = result(team_usage("cpu", 3.25 * DAY, bench.pool)).teams
    assert web.seconds[-4:] == [3 * DAY, 1.5 * DAY, 0, 0]


def test_the_smaller_teams_are_added_together():
    bench = Bench(host("oak", cpu=99), *(task(f"t{n}", group=f"g{n}", cpu=n) for n in range(1, 11)))
    teams = result(team_usage("", 100, bench.pool)).teams
    assert [(team.group, team.seconds[-1]) for team in teams[-2:]] == [("g4", 400), (None, 600)]
