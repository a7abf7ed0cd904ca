"""What a task needs of a host, besides amounts, in words."""

from collections.abc import Iterator

from allotd.messages.commands import Match, Request
from allotd.messages.tenancy import TENANTS_LABEL
from allotd.messages.words import count, decimal

_MOST_VALUES = 5


def requirements(request: Request) -> Iterator[str]:
    """A rule's name is left out, because it may be shared with others' work."""
    for match in request.require:
        if match.label != TENANTS_LABEL:  # which the pool adds by itself
            yield from _conditions(match)
    for rule in request.rules:
        if not rule.soft:
            yield f"{rule.kind} by {rule.level}"
    if request.numa:
        yield count(request.numa, "NUMA cell")
    if request.ports:
        yield count(request.ports, "port")


def _conditions(match: Match) -> Iterator[str]:
    if match.any_of is not None:
        yield f"{match.label}={_either(match.any_of)}"
    if match.none_of:
        yield f"{match.label} other than {_either(match.none_of)}"
    if match.low is not None:
        yield f"{match.label} at least {_bound(match.low)}"
    if match.high is not None:
        yield f"{match.label} at most {_bound(match.high)}"
    if match.exists is not None:
        yield f"{'the' if match.exists else 'no'} label {match.label}"


def _either(values: tuple[str, ...]) -> str:
    others = values[_MOST_VALUES:]
    return " or ".join([*values[:_MOST_VALUES], count(len(others), "other value")] if others else values)


def _bound(bound: float | str) -> str:
    return bound if isinstance(bound, str) else decimal(bound, 6)
