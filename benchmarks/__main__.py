"""Runs every benchmark, or those named, and prints one table. Nothing else should run on the machine."""

import importlib
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import plot, through_kafka
from benchmarks.figures import Figure, show

MODULES = (
    "through_kafka",
    "tenants",
    "mixes",
    "scaling",
    "renting",
    "jobs",
    "packing",
    "capacity",
    "startup",
    "command",
    "fleet",
    "agent",
    "interfaces",
)
PLOT = Path(__file__).parent.parent / "docs/images/rates.svg"


def figures(names: list[str]) -> Iterator[Figure]:
    for name in names:
        if name == "through_kafka":
            rates: dict[str, dict[int, float]] = {}
            yield from through_kafka.measure(rates)
            PLOT.write_text(plot.svg(rates))
        else:
            yield from importlib.import_module(f"benchmarks.{name}").measure()


sys.exit(0 if show(figures(sys.argv[1:] or list(MODULES))) else 1)
