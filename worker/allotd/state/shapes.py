"""A request, with what placing and charging it needs worked out once."""

from typing import Any

import msgspec

from allotd.kernels.rows import Ints
from allotd.messages.commands import Amounts, Request
from allotd.messages.quantities import plain

ONE = 1000  # counts are kept in thousandths
_REMEMBERED = 16_384
_encode = msgspec.msgpack.Encoder().encode


class Shape:
    """Two shapes may have equal requests, so compare and key by `request`."""

    __slots__ = (
        "amounts",
        "ask",
        "charges",
        "encoded",
        "fingerprint",
        "gpu",
        "has_seat",
        "keyed_rules",
        "layout",
        "packed",
        "request",
        "rules",
        "shown",
        "size_bytes",
        "without_rules",
    )
    ask: Ints  # the host table's to keep, along with the layout that it is for
    packed: bytes  # the same, which is quicker to stack

    charges: Amounts
    amounts: dict[str, int]
    shown: dict[str, int | float]

    def __init__(self, request: Request, without_rules: "Shape | None" = None) -> None:
        self.request, self.without_rules = request, without_rules
        if without_rules:
            self.charges, self.amounts, self.shown = without_rules.charges, without_rules.amounts, without_rules.shown
        else:
            self.charges = (*request.resources, ("tasks", ONE))
            self.amounts = dict(self.charges)
            self.shown = {name: plain(name, amount) for name, amount in request.resources}
        self.gpu = self.amounts.get("gpu", 0)
        self.rules = request.rules
        self.keyed_rules: tuple[str, str | None, Any] = "", None, None  # the last answer of `rules_of`, and for whom
        self.has_seat = bool(self.gpu or request.numa or request.ports)
        self.encoded = msgspec.Raw(_encode(request))  # a snapshot repeats it for every task
        self.size_bytes = len(self.encoded)
        self.layout = -1
        self.fingerprint = 0  # until one is needed


class Shapes(dict[Request, Shape]):
    """Lets like tasks share one Shape. Forgetting costs only memory, so the bound is a blunt one."""

    def __missing__(self, request: Request) -> Shape:
        if len(self) >= _REMEMBERED:
            self.clear()
        without_rules = self[msgspec.structs.replace(request, rules=())] if request.rules else None
        shape = self[request] = Shape(request, without_rules)
        return shape
