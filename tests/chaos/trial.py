"""Runs faults against a pool under load, and audits what the pool published."""

import contextlib
import random
import time
from collections import Counter
from dataclasses import dataclass

from tests.chaos.audit import audit, read_events
from tests.chaos.faults import pause_leader
from tests.chaos.proxy import END_TRANSACTION
from tests.chaos.rig import Rig, StuckError, topic


@dataclass
class Verdict:
    violations: list[str]
    events: Counter


def run_trial(faults, logs, *, seed, workers=3):
    chance, stuck, started = random.Random(seed), [], time.monotonic()
    with Rig(logs, seed, workers=workers) as rig:
        try:
            rig.await_answers()
            for number, fault in enumerate(faults, 1):
                print(f"{time.monotonic() - started:5.0f} s  fault {number} of {len(faults)}: {fault.__name__}")
                fault(rig, chance)
                # Otherwise the next one strikes during the recovery.
                if chance.random() < 0.75:
                    rig.await_answers()
            rig.load.submitting = False
            rig.wait_until(lambda: not rig.load.unfinished, "all work to end")
        except (StuckError, TimeoutError) as error:
            stuck = [f"stuck: {error}"]
        return _verdict(rig, stuck)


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


def _verdict(rig, stuck):
    events = read_events(rig.broker.address, topic("events"))
    undelivered = [f"the load lost a message: {error}" for error in rig.load.delivery_errors]
    return Verdict(stuck + undelivered + audit(list(rig.load.sent), events), Counter(event["type"] for event in events))
