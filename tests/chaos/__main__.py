"""python -m tests.chaos: workers on a three-broker Kafka, under load and faults, and then an audit of their events."""

import argparse
import random
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.faults import MIX, schedule
from tests.chaos.trial import is_caught, run_trial, run_unfenced_trial

RECOVERY_SECONDS = 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--workers", type=int, choices=(2, 3), default=3)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="for the load and the faults")
    parser.add_argument("--only", nargs="+", choices=[fault.__name__ for fault in MIX], metavar="FAULT")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    logs = Path(tempfile.mkdtemp(prefix="allotd-chaos-"))
    print(f"seed {options.seed}; the workers' logs are in {logs}, and are kept if the run fails")

    faults = schedule(options.faults, random.Random(options.seed), options.only)
    verdict = run_trial(faults, logs, seed=options.seed, workers=options.workers, recovery_seconds=RECOVERY_SECONDS)
    print(", ".join(f"{count} {kind}" for kind, count in verdict.events.most_common()))
    if recoveries := sorted(verdict.recoveries):
        print(f"answers came again after {recoveries[len(recoveries) // 2]:.1f} s, and {recoveries[-1]:.1f} s at most")
    print(
        *verdict.violations[:20], f"{len(verdict.violations)} violations in {verdict.events.total()} events", sep="\n"
    )
    if verdict.violations:
        return 1

    print("again with fencing disabled, which the audit must catch")
    broken = run_unfenced_trial(logs, seed=options.seed)
    if not is_caught(broken):
        print("it was not caught")
        return 1
    print(f"caught: {broken.violations[0]}")
    shutil.rmtree(logs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
