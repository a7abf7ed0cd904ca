"""The faults of workers, brokers and producers. Each strikes, and then puts back what it took away."""

import json
import signal
import time
import uuid

from confluent_kafka import Producer

from tests.chaos import agents
from tests.chaos.executors import LEASE_SECONDS
from tests.chaos.load import TENANTS
from tests.chaos.proxy import END_TRANSACTION, PRODUCE, Trap
from tests.chaos.rig import topic


def kill_leader(rig, chance):
    leader = rig.await_leader()
    time.sleep(chance.random() / 2)
    rig.workers[leader].kill()
    rig.start_worker(leader)


def kill_leader_in_mid_commit(rig, chance):
    leader = rig.await_leader()
    lost = chance.choice([PRODUCE, END_TRANSACTION])
    rig.proxy.spring(Trap(lost, deliver_after=chance.choice([None, 0]), action=rig.workers[leader].process.kill))
    rig.workers[leader].kill()
    rig.start_worker(leader)


def kill_every_worker(rig, chance):
    for index, worker in enumerate(rig.workers):
        worker.kill()
        rig.start_worker(index)


def terminate_leader(rig, chance):
    leader = rig.await_leader()
    rig.workers[leader].stop()
    rig.start_worker(leader)


def pause_leader(rig, chance, request=None):
    """SIGSTOP as it sends a request, until another worker has led for a while, and then SIGCONT."""
    leader = rig.await_leader()
    process = rig.workers[leader].process
    request = chance.choice([PRODUCE, END_TRANSACTION]) if request is None else request
    rig.proxy.spring(Trap(request, cut=False, action=lambda: process.send_signal(signal.SIGSTOP)))
    try:
        rig.await_leader(other_than=leader)
        rig.await_answers()
    finally:
        process.send_signal(signal.SIGCONT)
    time.sleep(1)


def cut_before_commit(rig, chance):
    rig.proxy.spring(Trap(END_TRANSACTION, deliver_after=None))


def cut_after_commit(rig, chance):
    rig.proxy.spring(Trap(END_TRANSACTION))


def cut_and_deliver_commit_late(rig, chance):
    rig.proxy.spring(Trap(END_TRANSACTION, deliver_after=chance.uniform(0.05, 2)))


def cut_after_write(rig, chance):
    rig.proxy.spring(Trap(PRODUCE))


def _busy_node(rig, chance):
    rig.await_replicas()
    kinds = ["events", "journal", "tasks", f"tenant.{chance.choice(list(TENANTS))}.events"]
    return rig.node_leading(chance.choice([*map(topic, kinds), "__transaction_state"]))


def restart_broker(rig, chance):
    node = _busy_node(rig, chance)
    rig.broker.stop(node)
    rig.broker.start(node)


def kill_broker(rig, chance):
    """The pool must go on without it."""
    node = _busy_node(rig, chance)
    rig.broker.kill(node)
    rig.await_answers()
    rig.broker.start(node)


def freeze_broker(rig, chance):
    """SIGSTOP: briefly, or until the pool has gone on without it and leases have had time to run out."""
    node = rig.node_leading(topic("hosts")) if chance.random() < 0.5 else _busy_node(rig, chance)
    rig.await_replicas()
    rig.broker.send_signal(node, signal.SIGSTOP)
    try:
        if chance.random() < 0.3:
            time.sleep(chance.uniform(1, 4))
        else:
            time.sleep(LEASE_SECONDS + 1)
            rig.await_answers()
    finally:
        rig.broker.send_signal(node, signal.SIGCONT)


def throttle_workers(rig, chance):
    """To well under what the load makes them write. The pool must go on."""
    rig.change_workers_quota("--add-config=producer_byte_rate=20000")
    try:
        time.sleep(chance.uniform(4, 10))
        rig.await_answers()
    finally:
        rig.change_workers_quota("--delete-config=producer_byte_rate")


def jump_clock(rig, chance):
    process, number = rig.workers[rig.await_leader()].process, chance.choice([signal.SIGUSR1, signal.SIGUSR2])
    process.send_signal(number)
    time.sleep(2)
    process.send_signal(number)


def kill_every_broker(rig, chance):
    rig.await_replicas()
    rig.broker.kill()
    rig.broker.start()


def _hold_transaction(rig, kind, message):
    """For longer than any lease or time limit. It is then aborted, so its message must have no effect."""
    rig.await_replicas()
    settings = {"bootstrap.servers": rig.broker.address, "transactional.id": uuid.uuid4().hex, "log_level": 0}
    with Producer(settings) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.produce(topic(kind), json.dumps(message).encode())
        producer.flush()
        time.sleep(agents.LEASE_SECONDS + 3)
        producer.abort_transaction()


def hold_transaction_on_tasks(rig, chance):
    _hold_transaction(rig, "tasks", {"type": "task.submit", "id": "aborted", "group": "web", "resources": {"cpu": 1}})


def hold_transaction_of_a_tenant(rig, chance):
    message = {"type": "task.submit", "id": "aborted", "resources": {"cpu": 1}}
    _hold_transaction(rig, f"tenant.{chance.choice(list(TENANTS))}.tasks", message)


def hold_transaction_on_hosts(rig, chance):
    _hold_transaction(rig, "hosts", {"type": "host.remove", "id": "h0"})


SHORT = [kill_leader, cut_after_commit, pause_leader, cut_before_commit, jump_clock, kill_broker, restart_broker]
# How often each comes in 100 faults.
MIX = {
    kill_leader: 8,
    kill_leader_in_mid_commit: 8,
    kill_every_worker: 3,
    terminate_leader: 5,
    pause_leader: 10,
    cut_before_commit: 7,
    cut_after_commit: 7,
    cut_and_deliver_commit_late: 7,
    cut_after_write: 5,
    restart_broker: 6,
    kill_broker: 6,
    freeze_broker: 10,
    throttle_workers: 4,
    jump_clock: 6,
    kill_every_broker: 2,
    hold_transaction_on_tasks: 2,
    hold_transaction_of_a_tenant: 1,
    hold_transaction_on_hosts: 3,
}
