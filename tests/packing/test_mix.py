import random

from allotd.messages.commands import Match, Request
from allotd.state.mix import FULL_TURNOVER, GPU_SAMPLES, Mix
from allotd.state.shapes import Shape


def shape(cpu=1000, gib=4, gpu=0, require=()):
    amounts = (("cpu", cpu), ("gpu", gpu), ("memory", int(gib * 2**30)))
    return Shape(Request(tuple(each for each in amounts if each[1]), require))


def observe(mix, shapes):
    mix.observe(shapes)
    return mix


def varied(count, seed=0):
    draw = random.Random(seed)
    shapes = [shape(draw.randint(1, 16_000), draw.uniform(1, 64), draw.choice([0, 0, 250, 1000])) for _ in range(3000)]
    return draw.choices(shapes, k=count)


def test_the_first_task_is_learnt_at_once():
    assert [sample.gpu for sample in observe(Mix(), [shape(gpu=300)]).known.gpu_tasks] == [300]


def test_a_steady_mix_stops_dropping_caches_and_stops_growing():
    shapes = varied(100_000)
    mix = observe(Mix(), shapes[:20_000])
    epoch, size = mix.epoch, len(mix.dump())
    observe(mix, shapes[20_000:])
    assert mix.epoch == epoch
    assert len(mix.dump()) < 1.05 * size


def test_an_old_mix_is_forgotten():
    mix = observe(Mix(), [shape(gpu=1000), shape(gib=1)] * 20_000)
    observe(mix, [shape(gpu=300), shape(gib=16)] * 20_000)
    assert {sample.gpu for sample in mix.known.gpu_tasks} == {300}
    assert sum(sample.memory == 16 << 30 for sample in mix.known.plain_tasks) > 0.8 * len(mix.known.plain_tasks)


def test_shapes_that_take_turns_are_all_sampled():
    mix = observe(Mix(), [shape(gib=1)] * 1000)
    observe(mix, [shape(gib=gib) for gib in (2, 4, 8, 16)] * 10_000)
    for gib in (2, 4, 8, 16):
        assert sum(sample.memory == gib << 30 for sample in mix.known.plain_tasks) > 50


def test_turnover_follows_whether_tasks_end():
    mix, each = Mix(), shape(gpu=1000)
    assert observe(mix, [each] * 3000).known.turnover == 0
    for _ in range(20_000):
        mix.observe([each])
        mix.ended += 1
    assert mix.known.turnover >= FULL_TURNOVER - 2
    assert observe(mix, [each] * 100_000).known.turnover <= 2


def test_long_label_lists_are_not_kept():
    require = (Match("host", tuple(f"host-{n}" for n in range(1000))),)
    assert len(observe(Mix(), [shape(gpu=1000, require=require)] * GPU_SAMPLES).dump()) < 200_000


def test_a_loaded_mix_goes_on_as_the_dumped_one_does():
    tied = shape(gpu=500, require=(Match("model", ("a", "b")), Match("age", low=1.5)))
    mix, copy = observe(Mix(), [*varied(5_001), tied]), Mix()
    mix.ended = 700
    copy.load(mix.dump())
    later = [tied, shape(gib=100)] * 5_000
    assert observe(copy, later).dump() == observe(mix, later).dump()
    assert copy.known == mix.known
