"""What one test has: its copies of the executor, its work, and ways to look at the pool and the cluster."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path

from allotd.broker.processes import ChildProcess
from allotd.client import JobSubmit, RejectedError, SyncClient, TaskSubmit
from allotd.client.reader import TopicReader
from tests.broker.processes import eventually
from tests.kubernetes.cluster import API_PORT, IMAGE, NAMESPACE, NODE, node_object

ALLOTD = [sys.executable, "-m", "allotd"]
DATA = Path("/run/data")  # has each namespace's /data
GPUS = 2
SMALL = {"cpu": 0.1}
SECONDS = 120
# Tasks' scripts begin with this. `await NAME` waits until the test has called `release`.
PRELUDE = """echo "$TASK_ID $TASK_ATTEMPT" >> /data/starts
await() { while [ ! -e "/data/$1" ]; do sleep 0.1; done; }
"""


class Site(contextlib.ExitStack):
    def __init__(self, cluster, pool, here):
        super().__init__()
        self.cluster, self.pool, self.here = cluster, pool, here
        self.name = "t" + uuid.uuid4().hex[:7]
        self.executors, self.work, self._clients = [], [], {}

    # Executors

    def command(self, *flags):
        own = ["--namespace", NAMESPACE, "--pod-template", self.here / "pod.yaml", "--takeover", "3s"]
        return [*ALLOTD, "kubernetes", *self.pool.flags, *map(str, [*own, "--uid", "mlsvc=2001:2002", *flags])]

    @property
    def environment(self):
        in_a_pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(API_PORT)}
        return os.environ | in_a_pod | {"HOME": str(self.here), "TMPDIR": str(self.here)}

    def add_to_template(self, **spec):
        path = self.here / "pod.yaml"
        path.write_text(json.dumps({"spec": json.loads(path.read_text())["spec"] | spec}))

    def start_executor(self, *flags, until='"ready"'):
        executor = ChildProcess(self.command(*flags), self.here / f"{len(self.executors)}.log", self.environment)
        self.executors.append(executor)
        self.callback(lambda: print(executor.output()))
        self.callback(executor.stop)
        self.await_log(executor, until)
        return executor

    def start_agent(self):
        """Its host has this site's name."""
        flags = ["--host", self.name, "--state", str(self.here / "state"), "--engine", "none"]
        self.callback(ChildProcess([*ALLOTD, "agent", *self.pool.flags, *flags], self.here / "agent.log").stop)

    def await_log(self, executor, text):
        assert eventually(lambda: text in executor.output() or not executor.running, SECONDS) and executor.running

    # Work

    def client(self, tenant=None):
        if tenant not in self._clients:
            connection = self.pool.connection.for_tenant(tenant) if tenant else self.pool.connection
            self._clients[tenant] = self.enter_context(SyncClient(connection, timeout=SECONDS))
        return self._clients[tenant]

    def meta(self, script, **more):
        return {"image": IMAGE, "command": PRELUDE + script} | more

    def submit(self, id, script="true", resources=SMALL, *, meta=None, tenant=None, host=NODE, **fields):
        fields = {"require": {"host": host}, "meta": self.meta(script) | (meta or {})} | fields
        return self.send(TaskSubmit(f"{self.name}-{id}", resources, **fields), tenant)

    def send(self, work, tenant=None):
        self.work.append((tenant, work))
        return self.client(tenant).submit(work)

    def allotd(self, *words):
        return subprocess.run([*ALLOTD, words[0], *self.pool.flags, *words[1:]], capture_output=True, timeout=SECONDS)

    def logs(self, work, tenant=None):
        """Exact, and whole."""
        done = self.allotd("logs", work.id, "--raw", *(["--tenant", tenant] if tenant else []))
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def events(self, work, type):
        return [event for event in self.pool.events() if (event["type"], event.get("id")) == (type, work.id)]

    def reports(self, type):
        """What executors have sent to the pool."""

        async def read():
            async with TopicReader(self.pool.connection, "hosts") as reader:
                return (await reader.between(reader.start, reader.end)).values

        return [message for message in map(json.loads, asyncio.run(read())) if message["type"] == type]

    def await_eviction(self, work, attempt=1):
        return self.pool.wait_for("task.evicted", id=work.id, attempt=attempt, timeout=SECONDS)

    def host(self, id):
        hosts = json.loads(self.allotd("hosts", "--json").stdout)["hosts"]
        return next((host for host in hosts if host["id"] == id), None)

    def await_host(self, id, condition):
        assert eventually(lambda: (host := self.host(id)) and condition(host)), self.host(id)

    # What tasks leave in /data

    def starts(self):
        lines = [line for path in DATA.glob("*/starts") for line in path.read_text().splitlines()]
        return [line for line in lines if line.startswith(self.name)]

    def await_start(self, work, attempt=1):
        assert eventually(lambda: f"{work.id} {attempt}" in self.starts(), SECONDS), self.pods()

    def release(self, suffix=""):
        """Ends the wait of this test's scripts that have `await {site.name}`, with this suffix."""
        for directory in DATA.iterdir():
            (directory / f"{self.name}{suffix}").touch()

    # The cluster

    def pods(self):
        return self.cluster.call("GET", "/api/v1/pods?labelSelector=allotd/executor")["items"]

    def pod_of(self, work, attempt=1):
        def find():
            for pod in self.pods():
                task = json.loads(pod["metadata"]["annotations"]["allotd/attempt"])["task"]
                if (task["id"], task["attempt"]) == (work.id, attempt):
                    return pod

        pod = eventually(find)
        assert pod, self.pods()
        return pod

    def add_node(self, name, resources=None, labels=None, **spec):
        """One with no kubelet, so the test sets its pods' phases."""
        name = f"{self.name}-{name}"
        self.cluster.call("POST", "/api/v1/nodes", node_object(name, resources or {"cpu": "4"}, labels, **spec))
        self.callback(self.cluster.request, "DELETE", f"/api/v1/nodes/{name}")
        return name

    def add_others_pod(self, name, node, requests, metadata=None, **spec):
        container = {"name": "it", "image": IMAGE, "resources": {"limits": requests}}
        spec = {"nodeName": node, "containers": [container], "automountServiceAccountToken": False} | spec
        body = {"metadata": {"name": f"{self.name}-{name}"} | (metadata or {}), "spec": spec}
        pod = self.cluster.call("POST", f"/api/v1/namespaces/{NAMESPACE}/pods", body)
        self.callback(self.force_delete, pod)
        return pod

    def force_delete(self, pod):
        self.cluster.request("DELETE", path_of(pod), {"gracePeriodSeconds": 0})

    def set_status(self, pod, **status):
        self.cluster.call("PATCH", f"{path_of(pod)}/status", {"status": status})

    def check_the_end(self):
        self.release()
        for tenant, work in self.work:
            client = self.client(tenant)
            with contextlib.suppress(RejectedError):  # it has ended
                (client.cancel_job if isinstance(work, JobSubmit) else client.cancel)(work.id)

        def is_empty():
            pods = self.pods()
            for pod in pods:
                if pod["spec"]["nodeName"] != NODE and "deletionTimestamp" in pod["metadata"]:
                    self.force_delete(pod)  # as its kubelet would
            return not pods

        assert eventually(is_empty), self.pods()
        assert [start for start, count in Counter(self.starts()).items() if count > 1] == []
        assert not any("Traceback" in executor.output() for executor in self.executors)


def path_of(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
