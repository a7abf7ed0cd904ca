import random

import numpy as np
import pytest

from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.kernels.fit.scan import BLOCKED, host_keys
from allotd.kernels.fit.score import SCORE_LIMIT
from allotd.messages import limits
from allotd.messages.commands import Machine, Match, Request, SetHost, SetPolicy, SubmitTask, Terms, UpdateHost
from allotd.state import apply
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from benchmarks.packing import BEST_FIT, PACK, amounts, churn, fill, workloads


class Scene:
    """A pool whose tasks are placed by the score alone."""

    def __init__(self, weights=PACK, **machines):
        self.pool = Pool()
        self.finder = Finder(self.pool, Plugins())
        apply.apply(self.pool, SetPolicy(weights=weights))
        for id, machine in machines.items():
            self.add(id, machine)

    def add(self, id, machine):
        apply.apply(self.pool, SetHost(id, machine, UpdateHost(id)))

    def submit(self, request):
        [task] = apply.tasks.submit(self.pool, [SubmitTask(f"t{self.pool.turn}", "g", request, Terms())])
        self.finder.refresh()
        return task

    def learn(self, *requests):
        for request in requests * (256 // len(requests)):
            apply.tasks.submit(self.pool, [SubmitTask(f"t{self.pool.turn}", "g", request, Terms())])

    def place(self, request, on=None):
        """Returns the host's id."""
        task = self.last = self.submit(request)
        slot = self.pool.hosts.by_id[on].slot if on else self.finder.best(task)
        if slot < 0:
            return None
        self.pool.occupy([task], [(slot, self.finder.seat(task, slot))])
        apply.tasks.start(self.pool, [task], rows_of([task]))
        return self.pool.hosts.by_slot[slot].id


def host(cpu, gib, gpu=0, **labels):
    return Machine(amounts(cpu, gib, gpu), tuple(labels.items()))


def ask(cpu, gib, gpu=0, model=None):
    return Request(amounts(cpu, gib, gpu), (Match("model", (model,)),) if model else ())


@pytest.mark.parametrize("fuller, other", ["ab", "ba"])
@pytest.mark.parametrize(
    "request_", [ask(1, 0), ask(1, 3), ask(2, 8, 1), ask(5, 9, 1), ask(1, 2, 0.25), ask(1, 2, 0.1)]
)
def test_of_two_like_hosts_it_takes_the_fuller(request_, fuller, other):
    scene = Scene(a=host(32, 128, 8), b=host(32, 128, 8))
    for id in (fuller, fuller, other):
        scene.place(request_, on=id)
    assert scene.place(request_) == fuller


@pytest.mark.parametrize("weights, chosen", [(PACK, "b"), (BEST_FIT, "a")])
def test_it_leaves_the_cpu_that_free_gpus_need(weights, chosen):
    scene = Scene(weights, a=host(16, 64, 2), b=host(16, 64, 2))
    scene.learn(ask(4, 8, 1))
    scene.place(ask(7, 8), on="a")
    assert scene.place(ask(7, 8)) == chosen


def test_before_any_gpu_task_it_still_keeps_off_gpus():
    assert Scene(a=host(8, 32, 1), b=host(64, 256)).place(ask(8, 8)) == "b"


@pytest.mark.parametrize("weights, device", [(PACK, 1), (BEST_FIT, 0)])
def test_a_share_leaves_a_gap_that_other_shares_fill(weights, device):
    scene = Scene(weights, a=host(64, 256, 2))
    scene.learn(ask(1, 1, 0.5), ask(1, 1, 0.7), ask(1, 1, 0.5), ask(1, 1, 0.3))
    scene.place(ask(1, 1, 0.5))
    scene.place(ask(1, 1, 0.3))
    assert scene.last.seat.gpus == (device,)


@pytest.mark.parametrize("weights, chosen", [(PACK, "b"), (BEST_FIT, "a")])
def test_it_keeps_enough_idle_gpus_together_for_large_requests(weights, chosen):
    scene = Scene(weights, a=host(64, 256, 8), b=host(64, 256, 8))
    scene.learn(ask(4, 4, 4), ask(1, 1, 1))
    scene.place(ask(4, 4, 4), on="a")
    for _ in range(3):
        scene.place(ask(1, 1, 1), on="b")
    assert scene.place(ask(1, 1, 1)) == chosen


@pytest.mark.parametrize("weights, chosen", [(PACK, "b"), (BEST_FIT, "a")])
def test_it_leaves_memory_to_go_with_the_cpu(weights, chosen):
    scene = Scene(weights, a=host(32, 128), b=host(32, 128))
    scene.learn(ask(1, 4))
    scene.place(ask(4, 64), on="a")
    scene.place(ask(14, 8), on="b")
    assert scene.place(ask(1, 32)) == chosen


def two_cells(first_gib, second_gib, first_cpu=16):
    cells = ((first_cpu * 1000, first_gib << 30), (16_000, second_gib << 30))
    return Machine(amounts(first_cpu + 16, first_gib + second_gib), cells=cells)


@pytest.mark.parametrize("weights, cell", [(PACK, 1), (BEST_FIT, 0)])
def test_it_takes_the_cell_that_has_memory_to_spare(weights, cell):
    scene = Scene(weights, a=two_cells(40, 128))
    scene.learn(Request(amounts(1, 4), numa=1))
    scene.place(Request(amounts(1, 32), numa=1))
    assert scene.last.seat.cells == (cell,)


@pytest.mark.parametrize("span, cell", [(1, 0), (2, 1)])
def test_it_keeps_cells_even_only_where_tasks_span_them(span, cell):
    scene = Scene(a=two_cells(32, 64, first_cpu=8))
    scene.learn(Request(amounts(16, 64), numa=span))
    scene.place(Request(amounts(2, 8), numa=1))
    assert scene.last.seat.cells == (cell,)


def test_it_keeps_a_model_for_the_tasks_tied_to_it_as_hosts_come():
    scene = Scene(b=host(32, 128, 4, model="common"), c=host(32, 128, 4, model="common"))
    scene.learn(ask(1, 1, 1, model="rare"), ask(1, 1, 1))
    assert scene.place(ask(1, 1, 1)) == "b"
    scene.add("a", host(8, 32, 1, model="rare"))
    assert scene.place(ask(1, 1, 1)) == "b"
    apply.apply(scene.pool, SetPolicy(weights=(("scarcity", 0),)))
    assert scene.place(ask(1, 1, 1)) == "a"


def test_one_absurd_request_does_not_bend_the_mix():
    scene = Scene(a=host(16, 64, 2), b=host(16, 64, 2))
    scene.submit(ask(10**9, 1, 1))
    scene.learn(ask(4, 8, 1))
    scene.place(ask(7, 8), on="a")
    assert scene.place(ask(7, 8)) == "b"


@pytest.mark.parametrize("seed", range(12))
def test_scores_stay_in_bounds_and_caches_change_nothing(seed):
    draw = random.Random(seed)
    sizes = draw.sample([1, 1000, 64_000, 2**36, limits.AMOUNT], 2)
    names = ("free_gpus", "leftover", "scarcity", "stranded")
    scene = Scene(tuple((name, draw.choice([1, 1000, 1000 * limits.WEIGHT])) for name in names))

    def some(gpus, part):
        given = {"cpu": draw.choice(sizes) // part, "gpu": draw.choice(gpus), "memory": draw.choice(sizes) // part}
        return tuple((name, amount) for name, amount in given.items() if amount and draw.random() < 0.9)

    for step in range(160):
        if step < 40 or step % 10 == 0:  # a host that registers again may shrink below its load
            labels = (("model", draw.choice("ab")),)
            cells = tuple((draw.choice(sizes), draw.choice(sizes)) for _ in range(draw.choice([0, 2, 4])))
            scene.add(f"h{draw.randrange(40)}", Machine(some([0, 1000, 8000, 1000 * limits.GPUS], 1), labels, cells))
        require = draw.choice([(), (Match("model", ("a",)),)])
        resources = some([0, 0, 1, 333, 999, 1000, 4000, 64_000, 10**9], draw.choice([1, 3, 50]))
        request = Request(resources, require, numa=draw.choice([0, 0, 1, 2]))
        task, afresh = scene.submit(request), Finder(scene.pool, Plugins())
        afresh.refresh()
        scorer, room = afresh.scorer(task), scene.pool.room
        bias = np.where(afresh.filter(task).usable, 0, BLOCKED)
        keys = host_keys(scorer.tables, bias, room.ask(task.shape))
        fitting = keys < BLOCKED
        assert (abs(keys[fitting]) < SCORE_LIMIT).all()
        assert (keys >= scorer.tables.standing)[fitting].all()
        slot = scene.finder.best(task)
        assert slot == afresh.best(task)
        if slot >= 0:
            assert keys[slot] == keys.min()
            scene.pool.occupy([task], [(slot, scene.finder.seat(task, slot))])
            apply.tasks.start(scene.pool, [task], rows_of([task]))


def test_it_fills_more_gpus_than_best_fit():
    work = next(workloads(0))
    assert fill(work, PACK, seed=0, hosts=100)[0] > fill(work, BEST_FIT, seed=0, hosts=100)[0] + 0.01


def test_it_keeps_more_gpus_busy_than_best_fit_as_tasks_end_and_the_mix_changes():
    work = next(workloads(0))
    pack, best_fit = (churn(work, weights, 1.1, seed=0, hosts=40, tasks=6000) for weights in (PACK, BEST_FIT))
    assert pack > best_fit
