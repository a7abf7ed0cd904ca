"""The scan's caches and floors against each host's score worked out alone, on several blocks of hosts."""

import pytest

from allotd.engine.engine import Engine
from allotd.engine.fit.finder import ROOM_ONLY, Finder
from allotd.engine.plugins import Plugins
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.fit.score import marginal_cost, standing_cost
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.traffic import SINGLE_TASKS, Traffic
from tests.seeds import seeds


@pytest.mark.parametrize("seed", seeds(6, 186))
def test_the_host_found_has_the_lowest_key_then_cost_then_id(seed):
    traffic = Traffic(seed, (*SINGLE_TASKS, "strategies"), hosts=(40, 100, 300)[seed % 3], shapes=10, messages=80)
    engine, messages, compared = Engine(Pool()), traffic.opening(), 0
    pool, room = engine.pool, engine.pool.room
    for round in range(100):
        if round >= 12 and compared:
            break
        engine.run_round([kit.batch(messages)], traffic.now)
        afresh = Finder(pool, Plugins())
        afresh.refresh()
        for task in {task.shape.request: task for task in pool.tasks.values() if not task.last_host}.values():
            bias, scoring, ask = afresh.filter(task).bias, afresh.scorer(task).scoring, room.ask(task.shape)
            keys = [
                (
                    bias[host.slot]
                    + standing_cost(room.rows, room.capacity, room.devices, scoring, host.slot)[0]
                    + marginal_cost(afresh.scorer(task).tables, host.slot, ask),
                    *(host.machine.cost, host.id, host.slot),
                )
                for host in pool.hosts.by_id.values()
                if bias[host.slot] < BLOCKED and afresh.fits(task, host.slot)
            ]
            assert engine.finder.best(task, ROOM_ONLY) == afresh.best(task, ROOM_ONLY) == min(keys, default=[-1])[-1]
            compared += bool(keys)
        messages = traffic.next_round(pool)
    assert compared


def test_hosts_with_the_same_amounts_differ_in_size_by_their_cells_and_devices():
    bench = kit.Bench(
        kit.host("plain", cpu=4, gpu=2),
        kit.host("like-plain", cpu=4, gpu=2),
        kit.host("even", cpu=4, gpu=2, numa=[{"cpu": 2}, {"cpu": 2}]),
        kit.host("uneven", cpu=4, gpu=2, numa=[{"cpu": 3}, {"cpu": 1}]),
        kit.task("in-a-cell", cpu=3, numa=1),
        kit.task("gpus", gpu=2),
    )

    def possible(id):
        mask = bench.engine.finder.possible_hosts(bench.pool.tasks[id])
        return {host.id for host in bench.pool.hosts.by_id.values() if mask[host.slot]}

    assert possible("in-a-cell") == {"uneven"}
    assert possible("gpus") == {"plain", "like-plain", "even", "uneven"}
    bench.send(kit.update("like-plain", bad_gpus=[0]))
    assert possible("gpus") == {"plain", "even", "uneven"}
