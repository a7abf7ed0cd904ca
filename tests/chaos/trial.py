"""Runs faults against a pool under load, and audits what the pool published."""

import contextlib
import json
import math
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tests.chaos.agent_faults import pause_agent_past_its_lease
from tests.chaos.agents import LEASE_SECONDS
from tests.chaos.audit import audit, audit_starts, audit_tenant, audit_times, is_command, read_topic
from tests.chaos.faults import pause_leader
from tests.chaos.load import TENANTS
from tests.chaos.proxy import END_TRANSACTION
from tests.chaos.rig import Rig, topic
from tests.chaos.truth import Audit, audit_leftovers, read_runs
from tests.chaos.waiting import StuckError


@dataclass
class Verdict:
    violations: list[str]
    events: Counter
    exceptions: Counter  # the cases in which a promise could not be kept, by cause
    ends: Counter  # of the commands' attempts, by reason
    recoveries: list[float] = field(default_factory=list)  # seconds from a fault's end to the next answer


def schedule(mix, count, chance, only=None):
    """Each kind once, and then as often as the mix says."""
    kinds = [fault for fault in mix if not only or fault.__name__ in only]
    deck = [fault for fault in kinds for _ in range(mix[fault])]
    faults = chance.sample(kinds, len(kinds))
    while deck and len(faults) < count:
        faults += chance.sample(deck, len(deck))
    return faults[:count]


def run_trial(faults, agent_faults, logs, *, seed, recovery_seconds=math.inf, **rig_settings):
    """The two lists of faults run side by side."""
    stuck, recoveries = [], []
    is_over = threading.Event()
    with Rig(logs, seed, **rig_settings) as rig, ThreadPoolExecutor() as threads:
        try:
            rig.await_answers()
            striking_agents = threads.submit(_strike_agents, rig, agent_faults, random.Random(seed), is_over)
            for fault, seconds in _strike_pool(rig, faults, random.Random(seed)):
                recoveries.append(seconds)
                if seconds > recovery_seconds:
                    stuck.append(f"slow to recover: {seconds:.0f} s after {fault}")
            striking_agents.result()
            _let_work_end(rig)
        except (StuckError, TimeoutError) as error:
            stuck.append(f"stuck: {error}")
        finally:
            is_over.set()
            threads.shutdown()
        return _verdict(rig, stuck, recoveries)


def _strike_pool(rig, faults, chance):
    """Yields the faults whose recovery was timed, each with its seconds."""
    for number, fault in enumerate(faults, 1):
        name = f"fault {number} of {len(faults)}: {fault.__name__}"
        _say(rig, name)
        fault(rig, chance)
        # Otherwise the next one strikes during the recovery, and the time counts from the end of that.
        if chance.random() < 0.75 or number == len(faults):
            yield name, rig.await_answers()


def _strike_agents(rig, faults, chance, is_over):
    for number, fault in enumerate(faults, 1):
        if is_over.wait(chance.uniform(1, 4)):
            return
        # A host that keeps losing its lease is on probation for ever longer, and the others must go on working.
        agent = rig.agents[0] if fault is pause_agent_past_its_lease else chance.choice(rig.agents)
        agent.check_alive()
        _say(rig, f"agents' fault {number} of {len(faults)}: {fault.__name__} on {agent.host}")
        fault(rig, agent, chance)
        rig.load.set_state(agent.host, "ready")  # as an operator would, to end a probation for failed work
    rig.commands.submitting = False


def _say(rig, text):
    print(f"{time.time() - rig.began:5.0f} s  {text}")


def _let_work_end(rig):
    def all_has_ended():
        for agent in rig.agents:
            agent.check_alive()
        return not (rig.load.unfinished or rig.commands.unfinished)

    rig.load.submitting = rig.executors.has_peaks = False
    rig.wait_until(all_has_ended, "all work to end")
    rig.wait_until(lambda: not any(agent.live_records() for agent in rig.agents), "the agents to forget their tasks")
    for agent in rig.agents:
        agent.child.stop()
    rig.wait_until(lambda: not any(agent.supervisors() for agent in rig.agents), "the supervisors to exit")


def run_unfenced_trial(logs, *, seed):
    """Pause leaders that nothing fences, until one of them publishes again. The audit must see that."""
    chance = random.Random(seed)
    with Rig(logs, seed, workers=2, nodes=1, unfenced=True) as rig:
        for _ in range(10):
            rig.await_answers()
            # Two leaders may well end each other: what counts is what they published first.
            with contextlib.suppress(StuckError):
                # Between transactions: an open one would hold up the successor until it timed out.
                pause_leader(rig, chance, END_TRANSACTION)
            verdict = _verdict(rig, [])
            if is_caught(verdict):
                break
        return verdict


def is_caught(verdict):
    return any(violation.startswith("seq is broken") for violation in verdict.violations)


def _verdict(rig, stuck, recoveries=()):
    started = list(rig.executors.started)
    sent = [*rig.load.sent, *_changes_to_agents_hosts(rig)]
    events = read_topic(rig.broker.address, topic("events"))
    runs = read_runs(rig.truth.read_text().splitlines())
    mishaps = [mishap for agent in rig.agents for mishap in agent.mishaps]
    commands = list(filter(is_command, sent))
    evidence = {"began": rig.began, "commands": commands, "events": events, "mishaps": mishaps}
    rig.truth.with_name("evidence.json").write_text(json.dumps(evidence))

    truth = Audit(commands, events, runs, mishaps, LEASE_SECONDS)
    violations = stuck + [f"the load lost a message: {error}" for error in rig.load.delivery_errors]
    violations += audit(sent, events) + audit_starts(started, events) + audit_times(events, rig.began, time.time())
    violations += truth.violations
    for tenant in TENANTS:
        violations += audit_tenant(tenant, read_topic(rig.broker.address, topic(f"tenant.{tenant}.events")), events)
    processes = [process for agent in rig.agents for process in agent.processes()]
    control_groups = [Path(directory) for directory, _, _ in os.walk("/sys/fs/cgroup")]
    violations += audit_leftovers(runs, processes, control_groups)
    return Verdict(violations, Counter(e["type"] for e in events), truth.exceptions, truth.ends, list(recoveries))


def _changes_to_agents_hosts(rig):
    """Only the topic can say whether an agent that was killed had registered."""
    hosts = {agent.host for agent in rig.agents}
    messages = read_topic(rig.broker.address, topic("hosts"))
    return [each for each in messages if each["type"] in ("host.set", "host.update") and each["id"] in hosts]
