"""Netflix's Fenzo on the same workload, in memory and with no broker."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.workload import Message, Workload

_SECONDS = 10
_HERE = Path(__file__).parent
_MIB = 1 << 20


def _row(kind: str, name: str, group: str, amounts: Message) -> str:
    sizes = amounts["cpu"], amounts["memory"] / _MIB, amounts.get("disk", 0) / _MIB, amounts.get("network", 0)
    return " ".join(map(str, (kind, name, group, *sizes)))


def rate(load: Workload) -> float:
    """Tasks placed a second: the better of looking at every host, and stopping at the first that fits."""
    rows = [_row("host", host["id"], "-", host["resources"]) for host in load.hosts]
    rows += [_row("quota", "-", quota["group"], quota["max"]) for quota in load.quotas]
    rows += [_row("task", task["id"], task["group"], task["resources"]) for task in load.fill]
    with tempfile.TemporaryDirectory() as jars:
        fetch = ["mvn", "--batch-mode", "--quiet", "--file", str(_HERE / "pom.xml"), "dependency:copy-dependencies"]
        subprocess.run([*fetch, f"-DoutputDirectory={jars}"], check=True, stdout=subprocess.DEVNULL)
        java = ["java", "-XX:+UseParallelGC", "-cp", f"{jars}/*", str(_HERE / "FenzoRate.java"), str(_SECONDS)]
        return max(
            float(subprocess.check_output([*java, mode], input="\n".join(rows), text=True)) for mode in ("all", "first")
        )
