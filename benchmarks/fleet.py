"""What 500 real executors read for each task, against reading every event, while a tenth of them restart."""

import asyncio
import contextlib
import resource
import socket
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from allotd.broker import Broker
from allotd.client import Client, Connection, HostSet, TaskSubmit
from allotd.executor import Executor, Start
from allotd.testing import ScratchPool
from benchmarks.figures import Figure

HOSTS, TASKS, TASKS_PER_SECOND = 500, 4_000, 100
_TASK_SECONDS = 3
_AWAY_SECONDS = 2
_IDLE_SECONDS = 20
_PATIENCE_SECONDS = 300


class Result(NamedTuple):
    bytes_per_task: float
    idle_bytes_per_second: float  # of one executor
    lost: int
    started_twice: int
    event_bytes_per_task: float


class Host:
    """An agent whose tasks only take time. They and its records outlast a restart of its executor."""

    def __init__(self, connection: Connection, id: str, starts: Counter[str]) -> None:
        self._connection, self._id, self._starts = connection, id, starts
        self._records: dict[tuple[str, int], float] = {}  # when each attempt ends

    async def start(self) -> None:
        self._executor = Executor(self._connection, HostSet(self._id, {"cpu": 4}))
        self._serving = asyncio.create_task(self._serve())
        await self._executor.registered.wait()

    async def stop(self) -> None:
        self._serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self._serving

    async def restart(self, *, after: float, crash: bool) -> None:
        await asyncio.sleep(after)
        if crash:
            self._executor.leave = lambda: None  # the pool hears nothing, and goes on assigning work to it
        await self.stop()
        await asyncio.sleep(_AWAY_SECONDS)
        await self.start()

    async def _serve(self) -> None:
        async with self._executor as executor, asyncio.TaskGroup() as runs:
            for attempt in self._records:
                runs.create_task(self._run(*attempt))
            async with contextlib.aclosing(executor.orders(list(self._records))) as orders:
                async for order in orders:
                    if isinstance(order, Start):
                        attempt = order.task.id, order.task.attempt
                        self._starts[order.task.id] += 1
                        self._records[attempt] = asyncio.get_running_loop().time() + _TASK_SECONDS
                        runs.create_task(self._run(*attempt))
                    else:
                        del self._records[order.id, order.attempt]

    async def _run(self, id: str, attempt: int) -> None:
        await asyncio.sleep(self._records.get((id, attempt), 0) - asyncio.get_running_loop().time())
        await self._executor.finish(id, attempt, {"exit": 0})

    @property
    def is_empty(self) -> bool:
        return not self._records


@contextlib.contextmanager
def bytes_received() -> Iterator[list[int]]:
    """The size of each read from any TCP socket of this process, with all of Kafka's framing."""
    sizes: list[int] = []

    def counted(name: str, size_of: Any) -> None:
        def receive(self: socket.socket, *arguments: Any) -> Any:
            result = getattr(super(socket.socket, self), name)(*arguments)
            if self.family != socket.AF_UNIX:
                sizes.append(size_of(result))
            return result

        setattr(socket.socket, name, receive)

    counted("recv", len)
    counted("recv_into", int)
    try:
        yield sizes
    finally:
        del socket.socket.recv, socket.socket.recv_into


async def _submit(connection: Connection, tasks: int) -> None:
    fields = {"strategy": "spread", "max_attempts": 1, "meta": {"command": ["make", "test"]}}
    async with Client(connection) as client:
        for first in range(0, tasks, 10):
            batch = [TaskSubmit(f"task-{number}", {"cpu": 1}, **fields) for number in range(first, first + 10)]
            await asyncio.gather(client.send(*batch), asyncio.sleep(10 / TASKS_PER_SECOND))


async def _load(connection: Connection, tasks: int, restarts: int) -> tuple[float, float, Counter[str]]:
    starts: Counter[str] = Counter()
    hosts = [Host(connection, f"host-{number}", starts) for number in range(HOSTS)]
    for first in range(0, HOSTS, 25):
        await asyncio.gather(*(host.start() for host in hosts[first : first + 25]))
    with bytes_received() as idle:
        await asyncio.sleep(_IDLE_SECONDS)
    with bytes_received() as busy, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS), asyncio.TaskGroup() as group:
            group.create_task(_submit(connection, tasks))
            for number, host in enumerate(hosts[:restarts]):
                group.create_task(host.restart(after=number / restarts * tasks / TASKS_PER_SECOND, crash=number % 2))
            while len(starts) < tasks or not all(host.is_empty for host in hosts):
                await asyncio.sleep(0.1)
    await asyncio.gather(*(host.stop() for host in hosts))
    return sum(busy) / tasks, sum(idle) / HOSTS / _IDLE_SECONDS, starts


def run(brokers: str, tasks: int, restarts: int) -> Result:
    with tempfile.TemporaryDirectory() as logs, ScratchPool(brokers, Path(logs)) as pool:
        pool.start_worker()
        busy, idle, starts = asyncio.run(_load(pool.connection, tasks, restarts))
        events = pool.events()
    finished = {event["id"] for event in events if event.get("reason") == "FINISHED"}
    started_twice = sum(count > 1 for count in starts.values())
    event_bytes = sum(len(msgspec.json.encode(event)) for event in events if event["type"].startswith("task."))
    return Result(busy, idle, tasks - len(finished), started_twice, event_bytes / tasks)


def measure() -> Iterator[Figure]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Broker(quick=False) as broker:
        ours = run(broker.address, TASKS, restarts=HOSTS // 10)
    every_event = HOSTS * ours.event_bytes_per_task
    saving = every_event / ours.bytes_per_task
    yield Figure(f"{HOSTS} executors: bytes that they read for each task", ours.bytes_per_task, "B")
    yield Figure(f"  times fewer than the {every_event:,.0f} if each read every event", saving, "x", at_least=20)
    yield Figure("  read by each idle executor", ours.idle_bytes_per_second, "B/s")
    yield Figure(f"  tasks lost, of {TASKS:,}, while a tenth restart", ours.lost, at_most=0)
    yield Figure("  tasks started twice", ours.started_twice, at_most=0)
