"""Tasks through `allotd kubernetes`, beside the same pods through kube-scheduler: make kubernetes-bench

The two take turns, each time on a new etcd and API server with nodes that have no kubelets. The time runs from the
first task or pod being sent until a watch has seen every pod on a node. A smaller batch goes first, untimed.
"""

import asyncio
import contextlib
import functools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path

import psutil

from allotd.agent.meta import read_meta
from allotd.broker import Broker
from allotd.broker.processes import ChildProcess
from allotd.client import Connection, TaskSubmit
from allotd.client.writer import MessageWriter
from allotd.kubernetes.api import Api
from allotd.kubernetes.login import Login
from allotd.kubernetes.naming import Names, Record, pods_path
from allotd.kubernetes.objects import Pod
from allotd.kubernetes.pods import PodBuilder, Site
from allotd.kubernetes.settings import Settings
from allotd.kubernetes.watching import Watch
from allotd.messages.events import TaskAssigned
from allotd.testing import ScratchPool
from benchmarks.figures import Figure, peak_mib, show
from tests.broker.processes import eventually
from tests.kubernetes.cluster import IMAGE, NAMESPACE, Cluster, node_object, program

NODES, TASKS, MANY_NODES = 1_000, 5_000, 5_000
_ROUNDS = 3
_WARM_UP = 500
_IN_FLIGHT = 64  # as the executor has
_RESOURCES = {"cpu": 1, "memory": 1 << 30}
_META = {"image": IMAGE, "command": ["sleep", "600"]}
_PATIENCE_SECONDS = 240

Sender = Callable[[Api, range], Awaitable[None]]


def measure() -> Iterator[Figure]:
    by_scheduler, by_allotd = [], []
    for round in range(1, _ROUNDS + 1):
        with _new_cluster() as cluster:
            _start_scheduler(cluster)
            by_scheduler.append(_time(cluster, _create_pods))
        yield Figure(
            f"round {round}: {TASKS:,} pods, bound by kube-scheduler to {NODES:,} nodes", by_scheduler[-1], "s"
        )
        with _new_cluster() as cluster, Broker() as broker, ScratchPool(broker.address, cluster.directory) as pool:
            pool.start_worker()
            executor = _start_executor(cluster, pool)
            by_allotd.append(_time(cluster, functools.partial(_submit_tasks, pool.connection)))
            executor.stop()
            yield Figure(f"round {round}: as many tasks through allotd, until each has a pod", by_allotd[-1], "s")
            if round == _ROUNDS:
                yield from _restart_on_many_nodes(cluster, pool)
    ratio = statistics.median(by_scheduler) / statistics.median(by_allotd)
    yield Figure("allotd's median rate, against kube-scheduler's", ratio, "x", at_least=2)


def _restart_on_many_nodes(cluster: Cluster, pool: ScratchPool) -> Iterator[Figure]:
    asyncio.run(_add_nodes(cluster, range(NODES, MANY_NODES)))
    began = time.perf_counter()
    executor = _start_executor(cluster, pool)
    yield Figure(f"a new copy's start, on {MANY_NODES:,} nodes with those pods", time.perf_counter() - began, "s")
    assert f'"nodes": {MANY_NODES}, "pods": {TASKS + _WARM_UP}' in executor.output()
    port = int(pool.brokers.rpartition(":")[2])
    to_kafka = [each for each in psutil.Process(executor.process.pid).net_connections() if each.raddr[1:] == (port,)]
    yield Figure("its connections to the broker", len(to_kafka), at_most=8)
    yield Figure("its peak memory", peak_mib(executor.process.pid), "MiB")
    executor.kill()


@contextlib.contextmanager
def _new_cluster() -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        cluster.processes["controllers"].kill()  # they have made the service account, and would only watch
        asyncio.run(_add_nodes(cluster, range(NODES)))
        yield cluster


async def _add_nodes(cluster: Cluster, numbers: range) -> None:
    async with Api(Login(cluster.admin_config, None)) as api:
        resources = {"cpu": "32", "memory": "128Gi"}
        nodes = (node_object(f"n{n}", resources, {"kubernetes.io/hostname": f"n{n}"}) for n in numbers)
        await _post_all(api, "/api/v1/nodes", nodes)


def _start_scheduler(cluster: Cluster) -> None:
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(cluster.admin_config), "qps": 10_000, "burst": 10_000},
        "leaderElection": {"leaderElect": False},
    }
    (path := cluster.directory / "scheduler.json").write_text(json.dumps(configuration))
    cluster.start("scheduler", program("kube-scheduler"), f"--config={path}", "--secure-port=0")


def _start_executor(cluster: Cluster, pool: ScratchPool) -> ChildProcess:
    flags = [*pool.flags, "--kubeconfig", cluster.executors_config]
    executor = cluster.start("executor", sys.executable, "-m", "allotd", "kubernetes", *flags)
    assert eventually(lambda: '"ready"' in executor.output(), _PATIENCE_SECONDS), executor.output()
    return executor


def _time(cluster: Cluster, send: Sender) -> float:
    async def run() -> float:
        on_nodes: set[str] = set()
        async with Api(Login(cluster.executors_config, None)) as api, asyncio.timeout(_PATIENCE_SECONDS):
            bound = {"fieldSelector": "spec.nodeName!="}
            watch = Watch(api, pods_path(NAMESPACE), bound, Pod, lambda pod: on_nodes.add(pod.metadata.uid), print)
            watching = asyncio.create_task(watch.follow())
            for numbers in (range(_WARM_UP), range(_WARM_UP, _WARM_UP + TASKS)):
                await asyncio.sleep(3)  # for what is left of the start, or of the first batch
                began = time.perf_counter()
                await send(api, numbers)
                while len(on_nodes) < numbers.stop:
                    await asyncio.sleep(0.02)
            seconds = time.perf_counter() - began
            watching.cancel()
        return seconds

    return asyncio.run(run())


async def _submit_tasks(connection: Connection, _: Api, numbers: range) -> None:
    async with MessageWriter(connection) as writer:
        await writer.write(*(writer.record(TaskSubmit(f"t{n}", _RESOURCES, meta=_META)) for n in numbers))


async def _create_pods(api: Api, numbers: range) -> None:
    """The very pods that the executor would make, but for their nodes."""
    settings = Settings("default", NAMESPACE)
    builder = PodBuilder(settings, Names(settings.pool, NAMESPACE, None))

    def pod(number: int) -> object:
        node = f"n{number % NODES}"
        task = TaskAssigned(number, 1, time.time(), f"t{number}", "default", node, 1, _RESOURCES, meta=_META)
        built = builder.build(task, read_meta(task), Record.of(task, settings.output_bytes), Site(node))
        del built["spec"]["nodeName"]
        return built

    await _post_all(api, pods_path(NAMESPACE), map(pod, numbers))


async def _post_all(api: Api, path: str, bodies: Iterable[object]) -> None:
    remaining = iter(bodies)

    async def lane() -> None:
        for body in remaining:
            await api.insist("POST", path, body)

    await asyncio.gather(*(lane() for _ in range(_IN_FLIGHT)))


if __name__ == "__main__":
    sys.exit(0 if show(measure()) else 1)
