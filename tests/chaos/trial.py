"""Runs faults against a pool under load, and audits what the pool published."""

import contextlib
import math
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from tests.chaos.audit import audit, audit_starts, audit_times, read_events
from tests.chaos.faults import pause_leader
from tests.chaos.proxy import END_TRANSACTION
from tests.chaos.rig import Rig, StuckError, topic


@dataclass
class Verdict:
    violations: list[str]
    events: Counter
    recoveries: list[float] = field(default_factory=list)  # seconds from a fault's end to the next answer


def run_trial(faults, logs, *, seed, workers=3, recovery_seconds=math.inf):
    chance, stuck, started = random.Random(seed), [], time.monotonic()
    recoveries = []
    with Rig(logs, seed, workers=workers) as rig:
        try:
            rig.await_answers()
            for number, fault in enumerate(faults, 1):
                print(f"{time.monotonic() - started:5.0f} s  fault {number} of {len(faults)}: {fault.__name__}")
                fault(rig, chance)
                # Otherwise the next one strikes during the recovery, and the time counts from the end of that.
                if chance.random() < 0.75 or number == len(faults):
                    recoveries.append(seconds := rig.await_answers())
                    if seconds > recovery_seconds:
                        stuck.append(f"slow to recover: {seconds:.0f} s after fault {number}, {fault.__name__}")
            rig.load.submitting = rig.executors.has_peaks = False
            rig.wait_until(lambda: not rig.load.unfinished, "all work to end")
        except (StuckError, TimeoutError) as error:
            stuck.append(f"stuck: {error}")
        return _verdict(rig, stuck, recoveries)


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
    events = read_events(rig.broker.address, topic("events"))
    undelivered = [f"the load lost a message: {error}" for error in rig.load.delivery_errors]
    found = (
        audit(list(rig.load.sent), events) + audit_starts(started, events) + audit_times(events, rig.began, time.time())
    )
    return Verdict(stuck + undelivered + found, Counter(event["type"] for event in events), list(recoveries))
