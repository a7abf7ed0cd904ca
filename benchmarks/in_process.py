"""Times the engine with no broker."""

import gc
import io
import time
from collections.abc import Sequence

import msgspec

from allotd.analysis.simulation import Simulation
from allotd.analysis.workload import read_lines
from allotd.engine.engine import Engine, warm_up
from allotd.engine.rounds import Batch
from allotd.messages.commands import Command, Rejection
from allotd.messages.decode import Decoder
from allotd.messages.events import MessageRejected, TaskAssigned
from allotd.state.pool import Pool
from benchmarks.workload import Message

ROUND_MESSAGES = 5_000


class Bench:
    """Messages are decoded before the clock starts."""

    def __init__(self, setup: Sequence[Message] = ()) -> None:
        warm_up()
        self.engine, self.placed = Engine(Pool()), 0
        self.longest_round = 0.0  # in processor seconds
        self._decoder = Decoder()
        self.feed(setup)

    def decode(self, messages: Sequence[Message]) -> list[Command | Rejection]:
        return [self._decoder.decode(msgspec.json.encode(message), None) for message in messages]

    def round(self, commands: list[Command | Rejection], later: float = 0.001) -> float:
        """The processor seconds of one round, so much later than the last, and of any that it leaves work for."""
        batches, seconds = [Batch("bench", None, [0] * len(commands), commands)], 0.0
        gc.disable()  # the worker keeps the collector away from its state too
        while batches or self.engine.busy:
            started = time.process_time()
            events = self.engine.run_round(batches, self.engine.pool.time + (later if batches else 0.001)).events
            took = time.process_time() - started
            seconds += took
            self.longest_round = max(self.longest_round, took)
            assert not any(type(event) is MessageRejected for event in events), "a message was rejected"
            self.placed += sum(type(event) is TaskAssigned for event in events)
            batches = []
        gc.enable()
        return seconds

    def feed(self, messages: Sequence[Message], size: int = ROUND_MESSAGES) -> float:
        return sum(self.round(self.decode(messages[start : start + size])) for start in range(0, len(messages), size))

    def rate(self, messages: Sequence[Message], size: int = ROUND_MESSAGES) -> float:
        """Tasks placed a second."""
        before = self.placed
        seconds = self.feed(messages, size)
        return (self.placed - before) / seconds


class SimulatedBench(Bench):
    """Times all that `allotd simulate` does: it reads the messages as a file's lines, and writes the events out."""

    def __init__(self, setup: Sequence[Message] = ()) -> None:
        warm_up()
        self._simulation, self.placed = Simulation("bench"), 0
        self.engine = self._simulation.engine
        self.feed(setup)

    def feed(self, messages: Sequence[Message], size: int = ROUND_MESSAGES) -> float:
        encode, now = msgspec.json.Encoder().encode_lines, self._simulation.now
        timed = [message | {"at": now + (1 + index // size) / 100} for index, message in enumerate(messages)]
        file, written = io.BytesIO(encode(timed)), []
        gc.disable()
        started = time.process_time()
        for decided in self._simulation.run(read_lines(file), timed[-1]["at"] if timed else now):
            written.append(encode(decided.events))
        seconds = time.process_time() - started
        gc.enable()
        assert not any(b'"message.rejected"' in events for events in written), "a message was rejected"
        self.placed += sum(events.count(b'"task.assigned"') for events in written)
        return seconds
