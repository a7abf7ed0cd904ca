"""Exact amounts: whole bytes of memory and disk, thousandths of everything else.

A JSON number with a fraction counts as the shortest decimal that reads back as the same double, so 0.1 is a tenth.
"""

import re

from allotd.messages import checks, limits
from allotd.messages.wire import QUANTITY_PATTERN

IN_BYTES = frozenset({"memory", "disk"})
LEAST_BYTES = 10**6

Exact = tuple[int, int]  # numerator and denominator
ONE: Exact = (1, 1)

_QUANTITY = re.compile(QUANTITY_PATTERN)
_LABELLED_KEY = re.compile(r"([^\[\]]+)\[([^\[\]=]+)=([^\[\]=]+)\]")
_UNITS: dict[str | None, Exact] = {None: ONE, "n": (1, 10**9), "u": (1, 10**6), "m": (1, 1000), "k": (1000, 1)}
_UNITS |= {letter: (1000**power, 1) for power, letter in enumerate("KMGTPE", 1)}
_UNITS |= {f"{letter}i": (1024**power, 1) for power, letter in enumerate("KMGTPE", 1)}
# Further out, every amount is over all limits or under all units, so the power need not be computed.
_FURTHEST_EXPONENT = 500


def exact(field: str, quantity: int | float | str) -> Exact:
    if not isinstance(quantity, str):
        if quantity < 0:
            raise checks.invalid(field, quantity, "it must be at least 0")
        if isinstance(quantity, int):
            return quantity, 1
        quantity = repr(abs(quantity))
    checks.at_most(field, quantity, limits.QUANTITY_CHARACTERS, "characters")
    found = _QUANTITY.fullmatch(quantity)
    if not found:
        raise checks.invalid(field, quantity, _advice_on_spelling(quantity))
    digits, exponent, unit = found.groups()
    before, _, after = digits.partition(".")
    power = max(-_FURTHEST_EXPONENT, min(int(exponent), _FURTHEST_EXPONENT)) if exponent else 0
    power -= len(after)
    times, over = _UNITS[unit]
    times *= int(before + after)
    return (times * 10**power, over) if power >= 0 else (times, over * 10**-power)


def amount(
    field: str, resource: str, quantity: int | float | str, *, up: bool, limit: int = limits.AMOUNT, ratio: Exact = ONE
) -> int:
    """A quantity times a ratio, in stored units. Requests round up; capacities and limits round down."""
    numerator, denominator = exact(field, quantity)
    if resource not in IN_BYTES:
        numerator *= 1000
    elif 0 < numerator < LEAST_BYTES * denominator:
        raise checks.invalid(field, quantity, f"that is below 1 MB; did you mean {_likely_bytes(quantity)}?")
    numerator *= ratio[0]
    denominator *= ratio[1]
    stored = -(-numerator // denominator) if up else numerator // denominator
    if stored > limit:
        most = f"{limit:,} bytes" if resource in IN_BYTES else f"{limit // 1000:,}"
        raise checks.too_large(field, quantity, most if ratio == ONE else f"{most}, after overcommit")
    return stored


def thousandths(field: str, value: float, most: int, *, zero: bool = True) -> int:
    """A price or a weight. It rounds up, so that a small one is not none."""
    numerator, denominator = exact(field, checks.number(field, value, most, zero=zero))
    return -(-numerator * 1000 // denominator)


def split_key(key: str) -> tuple[str, str, str] | None:
    """The resource, label and value of a quota's key such as `gpu[model=h100]`; None for any other."""
    found = _LABELLED_KEY.fullmatch(key)
    return (found[1], found[2], found[3]) if found else None


def resource_of(key: str) -> str:
    return key.partition("[")[0]


def plain(key: str, stored: int) -> int | float:
    """A stored amount of a resource, or of a quota's key, as events give it."""
    return stored if resource_of(key) in IN_BYTES else _from_thousandths(stored)


def plain_amounts(stored: tuple[tuple[str, int], ...]) -> dict[str, int | float]:
    """Likewise for amounts of resources. Every request that has not been seen before needs this."""
    amounts: dict[str, int | float] = {}
    for resource, amount in stored:
        amounts[resource] = amount if resource in IN_BYTES else _from_thousandths(amount)
    return amounts


def _from_thousandths(stored: int) -> int | float:
    return stored / 1000 if stored % 1000 else stored // 1000


def _likely_bytes(quantity: int | float | str) -> str:
    digits = str(quantity).rstrip("numkKiB ").removesuffix(".0")
    if str(quantity).rstrip("B").endswith("m"):
        return f'"{digits}M" or "{digits}Mi"'
    return f'"{digits}Mi" or "{digits}Gi"'


def _advice_on_spelling(text: str) -> str:
    if text.startswith("-"):
        return "it must be at least 0"
    respelt = " ".join(text.upper().replace("I", "i").split())
    if _QUANTITY.fullmatch(respelt):
        return f'did you mean "{respelt}"?'
    return 'expected a number, or a quantity such as "500m", "1.5G" or "4Gi"'


def resource_order(name: str) -> tuple[int, str]:
    usual = ("cpu", "memory", "gpu", "disk", "network")
    return usual.index(name) if name in usual else len(usual), name
