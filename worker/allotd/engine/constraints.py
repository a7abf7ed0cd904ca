"""Constraints and costs that do not depend on load. Each is a function of the hosts and a request."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.messages.commands import Match, Request
from allotd.state.hosts import HostTable
from allotd.state.labels import ABSENT, Mask


class Block(NamedTuple):
    """The hosts that one cause rules out."""

    cause: str
    where: Mask


Constraint = Callable[[HostTable, Request], Iterable[Block]]
Cost = Callable[[HostTable, Request], NDArray[Any]]


def labels(hosts: HostTable, request: Request) -> Iterator[Block]:
    for match in request.require:
        yield Block(f"label:{match.label}", ~matching(hosts, match))


def taints(hosts: HostTable, request: Request) -> Iterator[Block]:
    for taint in hosts.tainted.keys() - request.tolerate:
        yield Block(f"taint:{taint}", hosts.with_taint(taint))


def price(hosts: HostTable, request: Request) -> NDArray[np.float64]:
    return hosts.price / 1000


CONSTRAINTS: list[Constraint] = [labels, taints]
COSTS: dict[str, Cost] = {"price": price}


def matching(hosts: HostTable, match: Match) -> Mask:
    column = hosts.label(match.label)
    passes = np.ones(hosts.slots, np.bool_) if match.any_of is None else column.any_of(match.any_of)
    if match.none_of:
        passes &= ~column.any_of(match.none_of)
    if match.exists is not None:
        passes &= (column.codes != ABSENT) == match.exists
    if match.low is not None:
        passes &= column.compared(match.low, operator.ge)
    if match.high is not None:
        passes &= column.compared(match.high, operator.le)
    return passes
