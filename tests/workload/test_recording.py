import json
import random

import msgspec
import pytest

from allotd.analysis.recording import message_line, rejection_line, round_line, state_lines
from allotd.analysis.simulation import Simulation
from allotd.analysis.workload import WorkloadError
from allotd.engine.engine import Engine
from allotd.engine.rounds import Batch, Conditions
from allotd.journal.snapshot import digest, freeze
from allotd.messages import limits
from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder
from allotd.state.pool import Pool
from tests.replay.histories import decisions
from tests.workload.running import host, run, say, seen, simulate, task

EPOCH = 1_800_000_000.123456


def round_at(at, **conditions):
    return round_line(at, Conditions(**conditions))


def live_rounds(pool, draw):
    """Drives an engine as a worker would, and yields each round's lines and events."""
    engine, now = Engine(pool), EPOCH
    for number in range(60):
        messages = [
            host(f"h{draw.randrange(4)}", 4, lease=6),
            task(f"t{number}", draw.choice([1, 2, 3]), timeout=draw.choice([None, 2]), meta={"n": number}),
            say("task.finish", f"t{draw.randrange(number + 1)}"),
            {"type": "round", "at": 0},
        ]
        values = [json.dumps(m, indent=1).encode() for m in messages if draw.random() < 0.6] + [b"\xff\n"] * (
            number % 2
        )
        commands = Decoder().decode_all(values, None)
        now += draw.random() * 2
        conditions = Conditions(draw.random() < 0.8, draw.choice([0, 0, 0.001]), fresh=number % 30 == 0)
        decided = engine.run_round([Batch("topic", 0, list(range(len(values))), commands)], now, conditions)
        lines = [
            rejection_line(command, now) if isinstance(command, Rejection) else message_line(value, now)
            for value, command in zip(values, commands, strict=True)
        ]
        yield [*lines, round_line(now, conditions, pool.round)], json.loads(msgspec.json.encode(decided.events))


@pytest.mark.parametrize("opening", [0, 30])
@pytest.mark.parametrize("seed", range(3))
def test_a_recording_repeats_a_live_pool(seed, opening):
    pool, lines, events = Pool(), [], []
    for number, (round_lines, round_events) in enumerate(live_rounds(pool, random.Random(seed)), 1):
        lines += round_lines
        events += round_events
        if number == opening:
            lines, events = list(state_lines(freeze(pool), pool.time)), []
    simulation = Simulation("file")
    assert decisions(run(simulation, *lines)) == decisions(events)
    assert digest(simulation.pool) == digest(pool)
    assert {"task.assigned", "task.pending", "message.rejected"} <= {event["type"] for event in events}


def test_no_round_is_added_between_or_after_recorded_ones():
    events = simulate(task("a", timeout=1), task("b", timeout=99), round_at(0), round_at(5))
    assert seen(events, "task.failed", "id", "time", "round") == [("a", 5, 2)]


def test_two_recorded_rounds_may_share_a_time_and_keep_their_numbers():
    events = simulate(host("h", 1), task("t"), round_at(0, place=False), round_line(0, Conditions(), 9))
    assert seen(events, "task.assigned", "round") == [(9,)]


def test_lines_after_a_recording_run_on_the_simulations_clock():
    events = simulate(task("a", timeout=3), round_at(0), task("b", timeout=1, at=10))
    assert seen(events, "task.failed", "id", "time") == [("a", 3), ("b", 11)]


def state():
    simulation = Simulation("file")
    run(simulation, host("h", 1, at=5), task("t"))
    return list(state_lines(freeze(simulation.pool), 5))


def test_damage_stops_the_run(monkeypatch):
    for lines, words in [
        ([{"type": "state", "part": "AAAA"}], "damaged"),
        ([{"type": "state", "part": "!"}], "line 1"),
        (state()[:-1] or [{"type": "state", "part": ""}], "damaged or incomplete"),
        ([task("t"), *state()], "before all others"),
        ([{"type": "round", "plase": False}], "plase"),
        ([round_at(5), round_at(4)], "line 2: at is 4"),
    ]:
        with pytest.raises(WorkloadError, match=words):
            simulate(*lines)
    with pytest.raises(WorkloadError, match="nothing earlier"):
        simulate(*state(), until=1)
    monkeypatch.setattr(limits, "STATE_PART_BYTES", 10)
    with pytest.raises(WorkloadError, match="damaged"):
        simulate(*state())
