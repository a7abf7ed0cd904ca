"""Finds the constraints and costs that installed packages offer through entry points."""

from importlib.metadata import entry_points
from typing import Any

from allotd.engine.plugins import Plugins


def installed() -> Plugins:
    offered, versions = entry_points(), dict[str, str]()

    def load(group: str) -> dict[str, Any]:
        points = sorted(offered.select(group=group), key=lambda point: point.name)
        versions.update((point.dist.name, point.dist.version) for point in points if point.dist)
        return {point.name: point.load() for point in points}

    return Plugins(load("allotd.constraints"), load("allotd.costs"), versions)
