"""Reads the options of `allotd submit` that stand for a task's nested fields. Each function is an option's callback."""

import json
import re
from typing import Any

import click
import msgspec

from allotd.messages.wire import Condition, Matches, Rule

_COMPARISON = re.compile(r"([^=]+?)(=|!=|>=|<=)(.*)", re.DOTALL)
_RULE = "KIND[,level=LABEL][,name=NAME][,max=N][,soft]"
_BOUNDS = {">=": "min", "<=": "max"}


def as_object(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, Any]:
    return {} if text is None else _object(text)


def as_matches(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Matches:
    wanted: dict[str, Any] = {}
    for text in given:
        if text.startswith("{"):
            wanted |= _object(text)
        elif comparison := _COMPARISON.fullmatch(text):
            label, operator, value = comparison.groups()
            wanted[label] = _narrowed(wanted.get(label), label, operator, value)
        else:
            raise click.BadParameter(f"{text!r} is not LABEL=VALUE, nor the like with !=, >= or <=")
    try:
        return msgspec.convert(wanted, Matches)
    except msgspec.ValidationError as error:
        fields = ", ".join(Condition.__struct_encode_fields__)
        raise click.BadParameter(f"{error}; a label takes a value, a list, or an object of {fields}") from None


def as_rules(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[Rule]:
    rules = []
    for text in given:
        kind, *rest = text.split(",")
        fields = {name: value if equals else True for name, equals, value in (part.partition("=") for part in rest)}
        try:
            rules.append(msgspec.convert({"kind": kind, **fields}, Rule, strict=False))
        except msgspec.ValidationError as error:
            raise click.BadParameter(f"{text!r} is not {_RULE}: {error}") from None
    return rules


def _narrowed(earlier: Any, label: str, operator: str, value: str) -> Any:
    """What is wanted of a label, with one comparison more."""
    is_value = operator == "="
    if earlier is not None and is_value == isinstance(earlier, dict):
        raise click.BadParameter(f"{label!r} may have values or conditions, but not both")
    if is_value:
        return value if earlier is None else [*_as_list(earlier), value]
    conditions = earlier or {}
    if operator == "!=":
        return conditions | {"not": [*_as_list(conditions.get("not")), value]}
    # Text is a version, so that 12.10 is above 12.4.
    return conditions | {_BOUNDS[operator]: int(value) if re.fullmatch(r"-?[0-9]{1,18}", value) else value}


def _as_list(values: Any) -> list[Any]:
    if values is None:
        return []
    return values if isinstance(values, list) else [values]


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise click.BadParameter(f"{text!r} is not a JSON object")
    return value
