"""Constraints and costs from users' own packages. docs/plugins.md shows how to write one."""

from collections.abc import Callable

from msgspec import Struct

from allotd.engine.constraints import Constraint, Cost


class Plugins(Struct):
    constraints: dict[str, Constraint] = {}
    costs: dict[str, Cost] = {}
    versions: dict[str, str] = {}  # of the packages that they come from
    # Told of a plug-in that raised: its name, the ids of the hosts that made it, and the error.
    on_fault: Callable[[str, list[str], Exception], None] | None = None
