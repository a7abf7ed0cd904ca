"""How long `allotd simulate` takes to start, beside importing the libraries that it cannot do without."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.workload import submission

_ONE_TASK = [{"type": "host.set", "id": "h", "resources": {"cpu": 4}}, submission("t", "g", {"cpu": 1})]


def _seconds(*arguments: str) -> float:
    lines, started = "\n".join(map(json.dumps, _ONE_TASK)), time.perf_counter()
    subprocess.run([sys.executable, *arguments], input=lines, text=True, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def measure() -> Iterator[Figure]:
    ratios = [_seconds("-m", "allotd", "simulate", "-") / _seconds("-c", "import numpy, numba") for _ in range(9)]
    yield Figure("simulating one task, against importing NumPy and Numba", statistics.median(ratios), "x", at_most=4)
