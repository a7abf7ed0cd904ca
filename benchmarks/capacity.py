"""How much `allotd capacity` proves on the standard workload, and how long it takes beside `allotd simulate`."""

import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, show
from benchmarks.workload import generate

HOSTS = 1_000


def _run(*words: str) -> tuple[bytes, float]:
    """A command's output, and its processor seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run([sys.executable, "-m", "allotd", *words], check=True, stdout=subprocess.PIPE).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(hosts: int = HOSTS) -> Iterator[Figure]:
    workload = generate(hosts)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "filled.jsonl")
        file.write_text(
            "".join(json.dumps(line) + "\n" for line in (*workload.hosts, *workload.quotas, *workload.fill))
        )
        asking = "capacity", "--file", str(file), "--json"
        _run(*asking)  # so that nothing is compiled on the clock
        (_, simulating), (report, proving) = _run("simulate", str(file)), _run(*asking)
    survives, name = json.loads(report)["survives"], f"capacity, {hosts:,} hosts filled"
    yield Figure(f"{name}: hosts proven safe to lose", survives["at_least"], "hosts")
    yield Figure(f"{name}: as a share of at_most", survives["at_least"] / survives["at_most"], at_least=1 / 3)
    yield Figure(f"{name}: time, against simulate", proving / simulating, "x", at_most=10)


if __name__ == "__main__":
    sys.exit(not show(measure(*map(int, sys.argv[1:]))))
