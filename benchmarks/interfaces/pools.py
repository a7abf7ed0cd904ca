"""A pool with a worker, an agent and a past."""

import asyncio
import contextlib
import itertools
import json
import shlex
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from allotd.broker.processes import ChildProcess, scratch_directory
from allotd.client.writer import MessageWriter
from allotd.messages.output import SUCCESS_RESULT, OutputPiece, output_key
from allotd.testing import ScratchPool
from benchmarks.interfaces.work import OWN_GROUP, Work
from benchmarks.workload import Message

PATIENCE_SECONDS = 900
_ALLOTD = [sys.executable, "-m", "allotd"]
_AT_ONCE = 20_000  # passing tasks, if the pool has room for them
_BEFORE_OLD_WORK = 0.05  # of the passing tasks
_FAILING = 50  # one passing task in so many


class _Event(msgspec.Struct):
    type: str
    id: str = ""
    host: str = ""
    message: str = ""


_read_event = msgspec.json.Decoder(_Event).decode
_encode = msgspec.json.encode


class Pool:
    def __init__(self, scratch: ScratchPool, work: Work, directory: Path) -> None:
        self.scratch = scratch
        self.work = work
        self.directory = directory
        self.agents: list[ChildProcess] = []
        self.id = ""  # of the work that a row is about, if it makes its own

    def new_id(self) -> str:
        self.id = f"new-{uuid.uuid4().hex[:12]}"
        return self.id

    def run(self, line: str, *, statuses: tuple[int, ...] = (0,), output: str = "printed") -> None:
        """Run a command, in which `{id}` stands for the latest new id."""
        name, *arguments = shlex.split(line.replace("{id}", self.id))
        flags = [] if name == "simulate" else self.scratch.flags
        with (self.directory / output).open("wb") as printed:
            done = subprocess.run(
                [*_ALLOTD, name, *flags, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=subprocess.PIPE,
                cwd=self.directory,
                timeout=PATIENCE_SECONDS,
            )
        if done.returncode not in statuses:
            raise RuntimeError(f"`allotd {line}` ended with {done.returncode}: {done.stderr.decode()[-1_000:]}")

    def write(self, file: str, messages: Iterable[Message]) -> None:
        with (self.directory / file).open("wb") as lines:
            lines.writelines(_encode(message) + b"\n" for message in messages)

    def start_agent(self) -> None:
        """Returns once its host has registered."""
        flags = ["--host", "agent", "--resources", json.dumps({"cpu": 8}), "--engine", "none", "--stop-tasks"]
        flags += ["--state", str(self.directory / "agent"), "--address", "127.0.0.1", "--log-format", "json"]
        agent = ChildProcess([*_ALLOTD, "agent", *self.scratch.flags, *flags], self.directory / "agent.log")
        self.agents.append(agent)
        while '"ready"' not in agent.output():
            assert agent.running, agent.output()
            time.sleep(0.01)

    def stop_agents(self) -> None:
        while self.agents:
            self.agents.pop().stop()

    def run_on_agent(self, flags: str) -> None:
        self.run(f"submit --wait --group {OWN_GROUP} --require host=agent {flags} echo hello")


@contextlib.contextmanager
def open_pool(brokers: str, size: int, seed: str, *, keep: bool) -> Iterator[Pool]:
    """A pool that is kept is named after its seed and size, and is not built a second time."""
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(scratch_directory("allotd-interfaces-"))
        scratch = ScratchPool(brokers, directory)
        if keep:
            scratch.name = f"{seed}-{size}"
        else:
            stack.enter_context(scratch)
        pool = Pool(scratch, Work(size, seed), directory)
        is_new = not asyncio.run(_exists(scratch))
        scratch.start_worker()
        stack.callback(lambda: scratch.workers[-1].stop())
        stack.callback(pool.stop_agents)
        pool.start_agent()
        if is_new:
            _give_a_past(pool)
        yield pool


async def _exists(scratch: ScratchPool) -> bool:
    async with MessageWriter(scratch.connection) as writer:
        return await writer.partitions("events") > 0


def _give_a_past(pool: Pool) -> None:
    work = pool.work
    pool.write("setup.jsonl", [*work.quotas, *work.hosts])
    pool.run("send setup.jsonl")
    pool.run_on_agent("--id first")
    passing = work.passing()
    at_once = min(2 * len(work.hosts), _AT_ONCE)
    with contextlib.closing(_Traffic(pool.scratch)) as traffic:
        traffic.run_to_their_ends(itertools.islice(passing, int(_BEFORE_OLD_WORK * work.size)), at_once)
    pool.run_on_agent("--id old")
    pool.run_on_agent("--id old-job --count 2")
    pool.run_on_agent("--id old-array --array 0-3")
    with contextlib.closing(_Traffic(pool.scratch)) as traffic:
        traffic.run_to_their_ends(passing, at_once)
        traffic.submit(work.staying(), last="waiting")


class _Traffic:
    """Stands for the producers and for the other hosts' agents. It uses librdkafka, to leave the worker a core."""

    def __init__(self, scratch: ScratchPool) -> None:
        self._worker = scratch.workers[-1]
        self._topics = {kind: scratch.topic(kind) for kind in ("tasks", "hosts", "output")}
        client = {"bootstrap.servers": scratch.brokers, "log_level": 2}
        writing = {"queue.buffering.max.messages": 0, "partitioner": "murmur2", "compression.type": "lz4"}
        self._producer = Producer(client | writing)
        self._consumer = Consumer(client | {"group.id": scratch.name, "enable.auto.commit": False})
        events = TopicPartition(scratch.topic("events"), 0, OFFSET_END)
        _, events.offset = self._consumer.get_watermark_offsets(events)
        self._consumer.assign([events])

    def close(self) -> None:
        self._producer.flush()
        self._consumer.close()

    def run_to_their_ends(self, tasks: Iterator[Message], at_once: int) -> None:
        live = self._send(itertools.islice(tasks, at_once))
        while live:
            ended = 0
            for event in self._events():
                if not event.id.startswith("passing-"):
                    continue
                if event.type == "task.assigned":
                    self._run(event)
                elif event.type in ("task.released", "task.failed"):
                    ended += 1
            live += self._send(itertools.islice(tasks, ended)) - ended

    def submit(self, work: Iterator[Message], last: str) -> None:
        self._send(work)
        while not any(event.id == last for event in self._events()):
            pass

    def _run(self, task: _Event) -> None:
        failed = int(task.id.rpartition("-")[2]) % _FAILING == 1
        piece = OutputPiece(task.id, 1, task.host, grace=0, end=True, outcome="failed" if failed else "succeeded")
        piece.text = f"{task.id} began on {task.host}\nstep 1 of 2 is done\nstep 2 of 2 is done\n"
        finish = {"type": "task.finish", "id": task.id, "failed": failed}
        finish["result"] = {"exit": 1} if failed else SUCCESS_RESULT
        self._producer.produce(self._topics["output"], _encode(piece), output_key(task.id))
        self._producer.produce(self._topics["hosts"], _encode(finish))

    def _send(self, messages: Iterable[Message]) -> int:
        count = 0
        for message in messages:
            self._producer.produce(self._topics["tasks"], _encode(message))
            count += 1
        return count

    def _events(self) -> list[_Event]:
        assert self._worker.running, self._worker.output()
        self._producer.poll(0)
        events = [_read_event(record.value()) for record in self._consumer.consume(10_000, 0.02) if not record.error()]
        rejections = [event.message for event in events if event.type == "message.rejected"]
        assert not rejections, rejections[0]
        return events
