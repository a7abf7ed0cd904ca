"""What is timed. The order matters at the end: `import` reads what `export` wrote."""

import asyncio
import contextlib
import itertools
import time
import urllib.request
from collections.abc import Callable
from typing import NamedTuple

from allotd.client import Client, HostRemove, HostSet, SyncClient, TaskSubmit
from allotd.executor import Executor, Start
from allotd.testing import ScratchPool
from benchmarks import workload
from benchmarks.interfaces.pools import PATIENCE_SECONDS, Pool
from benchmarks.interfaces.work import GROUP, OWN_GROUP

Action = Callable[[Pool], object]

_ON_AGENT = f"--group {OWN_GROUP} --require host=agent"
_CLICK_SECONDS = 0.3  # between a person's clicks, at the least. The worker makes quicker askers wait.


class Row(NamedTuple):
    name: str
    run: Action
    prepare: Action = Pool.new_id  # before each run, and not timed


def _command(name: str, line: str, prepare: Action = Pool.new_id, statuses: tuple[int, ...] = (0,)) -> Row:
    return Row(name, lambda pool: pool.run(line, statuses=statuses), prepare)


def _as_typed(line: str, prepare: Action = Pool.new_id, statuses: tuple[int, ...] = (0,)) -> Row:
    return _command(f"`{line}`", line, prepare, statuses)


def _page(name: str, path: str) -> Row:
    def get(pool: Pool) -> None:
        with urllib.request.urlopen(f"http://{pool.scratch.workers[-1].http}{path}", timeout=60) as response:
            response.read()

    return Row(name, get, lambda _: time.sleep(_CLICK_SECONDS))


def _task_for_agent(id: str) -> TaskSubmit:
    return TaskSubmit(id, {"cpu": 1}, OWN_GROUP, require={"host": "agent"}, meta={"command": ["echo", "hello"]})


def _unplaceable(id: str, group: str = OWN_GROUP) -> TaskSubmit:
    return TaskSubmit(id, {"cpu": 1}, group, require={"host": "none"})


def _end_one(pool: Pool) -> None:
    with SyncClient(pool.scratch.connection, PATIENCE_SECONDS) as client:
        client.submit(_task_for_agent(pool.new_id())).outcome(PATIENCE_SECONDS)


def _leave_one_waiting(pool: Pool) -> None:
    with SyncClient(pool.scratch.connection, PATIENCE_SECONDS) as client:
        client.submit(_unplaceable(pool.new_id()))


def _leave_a_group_waiting(pool: Pool) -> None:
    tasks = [_unplaceable(pool.new_id(), f"{OWN_GROUP}/mistake") for _ in range(100)]
    with SyncClient(pool.scratch.connection, PATIENCE_SECONDS) as client:
        client.send(*tasks[1:])
        client.submit(tasks[0])


def _write_one_task(pool: Pool) -> None:
    pool.write("task.jsonl", [workload.submission(pool.new_id(), GROUP, {"cpu": 2, "disk": workload.GIB})])


def _write_quotas(pool: Pool) -> None:
    first, *others = pool.work.quotas
    pool.write("quotas.jsonl", [first | {"weight": 2}, *others])


def _write_live_work(pool: Pool) -> None:
    """Without time limits, which would take the simulation on through the whole backlog."""
    work = ({name: value for name, value in each.items() if name != "time_limit"} for each in pool.work.staying())
    in_rounds = (each | {"at": number // 100_000} for number, each in enumerate(work))  # at once, the queue is full
    pool.write("live.jsonl", itertools.chain(pool.work.quotas, pool.work.hosts, in_rounds))


def _and_undo(command: str) -> Row:
    def run(pool: Pool) -> None:
        pool.run(f"{command} agent")
        pool.run(f"{command} agent --undo")

    return Row(f"`{command}` of a host, and `--undo`", run)


def _client_get(name: str, id: str, *, exists: bool = True) -> Row:
    async def get(pool: Pool) -> None:
        async with asyncio.timeout(PATIENCE_SECONDS), Client(pool.scratch.connection) as client:
            assert (await client.get(id) is not None) == exists

    return Row(f"`Client.get` of {name}", lambda pool: asyncio.run(get(pool)))


async def _client_runs_one(pool: Pool) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS), Client(pool.scratch.connection) as client:
        task = await client.submit(_task_for_agent(pool.id))
        assert (await task.outcome()).reason == "FINISHED"


def _sync_client_cancels_one(pool: Pool) -> None:
    with SyncClient(pool.scratch.connection, PATIENCE_SECONDS) as client:
        client.submit(_unplaceable(pool.id))
        assert client.cancel(pool.id)


async def _executor_runs_one(pool: Pool) -> None:
    connection = pool.scratch.connection
    async with (
        asyncio.timeout(PATIENCE_SECONDS),
        Client(connection) as client,
        Executor(connection, HostSet(pool.id, {"cpu": 1})) as executor,
        contextlib.aclosing(executor.orders()) as orders,
    ):
        await client.send(TaskSubmit(pool.id, {"cpu": 1}, OWN_GROUP, require={"host": pool.id}))
        async for order in orders:
            if not isinstance(order, Start):
                break
            await executor.finish(order.task.id, order.task.attempt)
        await client.send(HostRemove(pool.id))


def _test_with_a_task_for_each_host(pool: Pool) -> None:
    hosts = pool.work.hosts
    tasks = [workload.submission(f"t{number}", GROUP, {"cpu": 1}) for number in range(len(hosts))]
    with ScratchPool(pool.scratch.brokers, pool.directory) as scratch:
        scratch.start_worker()
        scratch.send(*hosts, *tasks)
        for task in tasks:
            scratch.wait_for("task.assigned", id=task["id"])


def _import(pool: Pool) -> None:
    with ScratchPool(pool.scratch.brokers, pool.directory) as new:
        pool.run(f"import state.jsonl --pool {new.name}")


def _export_state(pool: Pool) -> None:
    pool.run("export --state-only", output="state.jsonl")


def _have_state(pool: Pool) -> None:
    if not (pool.directory / "state.jsonl").exists():
        _export_state(pool)


def _restart_worker(pool: Pool) -> None:
    pool.scratch.start_worker()
    _leave_one_waiting(pool)


ABOUT_ONE = [
    _command("`submit`", f"submit {_ON_AGENT} true"),
    _command("`submit --wait`", f"submit --wait {_ON_AGENT} echo hello"),
    _command("`submit --wait` of an array of 4", f"submit --wait --array 0-3 {_ON_AGENT} echo hello"),
    _command("`send` of one task", "send task.jsonl", _write_one_task),
    _command("`plan` of one task", "plan task.jsonl", _write_one_task),
    _command("`update`", "update {id} --priority 1", _leave_one_waiting),
    _command("`cancel`", "cancel {id}", _leave_one_waiting),
    _command("`cancel --group` of 100 tasks", f"cancel --group {OWN_GROUP}/mistake", _leave_a_group_waiting),
    _command("`rerun` of a recent task", "rerun {id}", _end_one),
    _command("`rerun` of an old task", "rerun old --id {id}"),
    _command("`list` of one task", "list running"),
    _command("`explain` of a waiting task", "explain waiting"),
    _command("`explain` of a running task", "explain running"),
    _command("`explain` of a waiting job", "explain waiting-job"),
    _command("`explain` of a waiting array", "explain waiting-array"),
    _command("`explain` of a recent task", "explain {id}", _end_one),
    _command("`explain` of an old task", "explain old"),
    _command("`explain` of a mistyped id", "explain {id}", statuses=(1,)),
    _command("`logs` of a recent task", "logs {id}", _end_one),
    _command("`logs` of an old task", "logs old"),
    _command("`logs` of an old job", "logs old-job"),
    _command("`logs` of an old array", "logs old-array"),
    _command("`logs` of a mistyped id", "logs {id}", statuses=(1,)),
    _command("`hosts` of one host", "hosts h3"),
    _and_undo("cordon"),
    _and_undo("drain"),
    Row("`Client`: submit, and get the outcome", lambda pool: asyncio.run(_client_runs_one(pool))),
    _client_get("a running task", "running"),
    _client_get("an old task", "old"),
    _client_get("a mistyped id", "mistyped", exists=False),
    Row("`SyncClient`: submit and cancel", _sync_client_cancels_one),
    Row("`Executor`: start, and run a task", lambda pool: asyncio.run(_executor_runs_one(pool))),
    Row("An agent's start", Pool.start_agent, Pool.stop_agents),
    _page("The page: a running task", "/api/lookup?id=running"),
    _page("The page: a waiting task", "/api/lookup?id=waiting"),
    _page("The page: a host", "/api/lookup?id=h3"),
]

# These are about the whole pool or its history. The large pool has forgotten its first tasks: it remembers 1,000,000.
ABOUT_ALL = [
    _as_typed("status"),
    _as_typed("hosts"),
    _as_typed("config"),
    _as_typed("usage"),
    _as_typed("topics"),
    _as_typed("accept-loss --dry-run"),
    _command("`apply --dry-run`", "apply --dry-run quotas.jsonl", _write_quotas, statuses=(0, 1)),
    _command("`list` of one user's work", f"list --group {GROUP}"),
    _command("`list` of what ended lately", "list --state ended --since '1s ago'", _end_one),
    _command("`explain` of a forgotten task", "explain first", statuses=(0, 1)),
    _command("`logs` of a forgotten task", "logs first"),
    _command("`rerun` of a forgotten task", "rerun first --id {id}"),
    _command("`tail --id`", "tail --id old --no-follow"),
    _page("The page: totals", "/api/overview"),
    _page("The page: the map of hosts", "/api/map?label=rack"),
    _page("The page: groups", "/api/groups"),
    _page("The page: waiting work", "/api/waiting"),
    _page("`/metrics`", "/metrics"),
    _command("`status --at`", "status --at '1s ago'"),
    _command("`usage --by`", "usage --by zone"),
    _as_typed("capacity"),
    Row("A test with a task for each host", _test_with_a_task_for_each_host),
    _command("`simulate` of the live work", "simulate live.jsonl", _write_live_work),
    _command("`replay --verify` of the last minute", "replay --verify --from '1m ago'"),
    _as_typed("export"),
    Row("`export --state-only`", _export_state),
    Row("`import` of that", _import, _have_state),
    Row("A worker's start, until it answers", _restart_worker, lambda pool: pool.scratch.workers[-1].stop()),
]
