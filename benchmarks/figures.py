"""A measured figure, and how figures are printed."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def holds(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    @property
    def aim(self) -> str:
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        return " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)


def peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def show(figures: Iterable[Figure]) -> bool:
    """Prints each as it comes, and returns whether all met their aims."""
    print(f"{'':72}{'measured':>11} {'':8} aim")
    all_hold = True
    for figure in figures:
        value = f"{figure.value:,.0f}" if abs(figure.value) >= 100 else f"{figure.value:.2f}"
        print(
            f"{figure.name:72}{value:>11} {figure.unit:8} {figure.aim}{'' if figure.holds else '  MISSED'}", flush=True
        )
        all_hold &= figure.holds
    return all_hold
