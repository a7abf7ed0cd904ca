"""A steady stream of tasks and jobs, through librdkafka.

Demand comes in waves around what the pool can hold, so that hosts and quotas are often at their limits.
"""

import json
import random
import threading
import time

from confluent_kafka import Producer

from tests.chaos.audit import ANSWERS, topic_reader
from tests.chaos.commands import GROUP

HOSTS = 24
QUOTAS = {"web": {"cpu": 90}, "ml": {"cpu": 130}, "ml/vision": {"cpu": 50}, "batch": {"cpu": 70}}
TENANTS = {"shop": "web", "vision": "ml/vision"}  # with their groups, which work on the pool's own topic uses too
SUBMISSIONS_PER_SECOND = 60
# Without a bound, long outages would leave a backlog that takes minutes to run.
MOST_UNFINISHED_TASKS = 1000
TIMEOUT_SECONDS = 1800  # reached only if a jump of the clock is taken for time


def _pool_id(tenant, id):
    return f"{tenant}:{id}" if tenant else id


class Load:
    def __init__(self, brokers, topic, seed, commands, rate):
        self.sent = []
        self.submitting = True
        self.submitted = 0
        self.unfinished = set()
        self.delivery_errors = []
        self._answered = dict.fromkeys([None, *TENANTS], 0)  # the latest submission, by tenant
        self._topic = topic
        self._commands = commands
        self._rate = rate
        self._random = random.Random(seed)
        self.hosts = [
            {
                "type": "host.set",
                "id": f"h{index}",
                "resources": {"cpu": self._random.choice([8, 12]), "memory": 32 << 30},
                "labels": {"rack": f"r{index % 4}"},
            }
            for index in range(HOSTS)
        ]
        self.sent += self.hosts  # by their executors
        self._producer = Producer(
            {
                "bootstrap.servers": brokers,
                "enable.idempotence": True,
                "message.timeout.ms": 0,
                # Or it may make a tenant's topic before the worker does, with the broker's default of one replica.
                "allow.auto.create.topics": False,
                "reconnect.backoff.max.ms": 500,
                # By default it would itself wait a minute for a frozen broker, and hide how soon the pool is back.
                "topic.metadata.refresh.interval.ms": 1000,
                "socket.timeout.ms": 5000,
                "socket.connection.setup.timeout.ms": 3000,
                "log_level": 0,
                "on_delivery": lambda error, record: error and self.delivery_errors.append(error),
            }
        )
        self._events = topic_reader(brokers, topic("events"))
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        for group, ceilings in QUOTAS.items():
            self._send("quotas", {"type": "quota.set", "group": group, "max": ceilings})
        self._send("quotas", {"type": "quota.set", "group": GROUP, "max": {}})
        for tenant, group in TENANTS.items():
            self._send("quotas", {"type": "tenant.set", "id": tenant, "group": group})
        assert self._producer.flush(120) == 0
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._closing = True
        self._thread.join()
        self._events.close()
        self._producer.purge()
        self._producer.close()

    @property
    def answered(self):
        """A submission this late or later has been answered, from the pool's own topic and from every tenant's."""
        return min(self._answered.values())

    def set_state(self, host, state):
        message = {"type": "host.update", "id": host, "state": state}
        self._producer.produce(self._topic("hosts"), json.dumps(message).encode(), key=host)

    def _send(self, kind, message):
        self.sent.append(message)
        self._producer.produce(self._topic(kind), json.dumps(message).encode())

    def _send_work(self, tenant, submission):
        """`sent` has it under the id that the pool gives it."""
        self.sent.append(submission | {"id": _pool_id(tenant, submission["id"])})
        topic = self._topic(f"tenant.{tenant}.tasks" if tenant else "tasks")
        self._producer.produce(topic, json.dumps(submission).encode())

    def _run(self):
        next_submission = time.monotonic()
        while not self._closing:
            for record in self._events.consume(1000, 0.02):
                if not record.error():
                    self._see(json.loads(record.value()))
            now = time.monotonic()
            while self.submitting and next_submission <= now:
                self._submit()
                slowdown = 20 if len(self.unfinished) > MOST_UNFINISHED_TASKS else 1
                next_submission += slowdown * self._random.expovariate(self._rate)
            while self._commands.wants_more:
                self._send("tasks", self._commands.next_submission())
            self._producer.poll(0)

    def _see(self, event):
        self._commands.see(event)
        number = event.get("id", "").rpartition(":")[2]
        if event["type"] in ANSWERS and number.isdigit():
            self._answered[event.get("tenant")] = max(self._answered[event.get("tenant")], int(number))
        if event["type"] == "task.released":
            self.unfinished.discard(event["id"])

    def _submit(self):
        choose = self._random.choice
        self.submitted += 1
        work = {"id": str(self.submitted), "group": choose(list(QUOTAS)), "priority": choose([0, 0, 1])}
        work["timeout"] = TIMEOUT_SECONDS
        tenant = [None, *TENANTS, None][self.submitted % (len(TENANTS) + 2)]
        if tenant:
            work["group"] = TENANTS[tenant]
        id = _pool_id(tenant, work["id"])
        if self._random.random() < 0.15:
            nodes = {"name": "node", "count": choose([2, 3, 5]), "resources": self._resources()}
            nodes["rules"] = choose([[], [{"kind": "diversity"}], [{"kind": "affinity", "level": "rack"}]])
            parts = [nodes, {"name": "driver", "count": 1, "resources": self._resources()}]
            self.unfinished.update(f"{id}/{p['name']}/{index}" for p in parts for index in range(p["count"]))
            self._send_work(tenant, {"type": "job.submit", **work, "tasks": parts})
        else:
            self.unfinished.add(id)
            task = {"resources": self._resources(), "preemptible": choose([False, False, True])}
            self._send_work(tenant, {"type": "task.submit", **work, **task})

    def _resources(self):
        return {"cpu": self._random.choice([1, 1, 2, 4]), "memory": self._random.choice([1, 2, 8, 12]) << 30}
