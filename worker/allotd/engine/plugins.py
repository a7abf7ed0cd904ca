"""Constraints and costs from users' own packages. docs/plugins.md shows how to write one."""

from msgspec import Struct

from allotd.engine.constraints import Constraint, Cost


class PluginFault(Struct):
    hosts: list[str]  # those that make it raise
    error: Exception


class Plugins(Struct):
    constraints: dict[str, Constraint] = {}
    costs: dict[str, Cost] = {}
    versions: dict[str, str] = {}  # of the packages that they come from
    faults: dict[str, PluginFault] | None = None  # if it is given, the latest of each is noted here

    @property
    def are_any(self) -> bool:
        return bool(self.constraints or self.costs)
