"""What is wrong with the form of a message, in words for whoever wrote it. Sound messages do not come here."""

import json
import math
import re
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import inspect

from allotd.messages import checks, limits, wire
from allotd.messages.checks import RefusedError, shown
from allotd.messages.codes import Topic

# A part's meta lies inside a message, a list and the part.
_NESTING = limits.NESTING + 3
_ENTRIES_CHECKED = 1_024  # so that a huge list is refused quickly, and by the limit that is its own
_LONGEST_INTEGER = 4000  # Python refuses to read some more digits than these
_NOT_FINITE = re.compile(rb"[:,\[] ?-?(NaN|Infinity)\b")

_KINDS: dict[type[inspect.Type], tuple[tuple[type, ...], str]] = {
    inspect.IntType: ((int,), "an integer"),
    inspect.FloatType: ((int, float), "a number"),
    inspect.StrType: ((str,), "text"),
    inspect.BoolType: ((bool,), "true or false"),
    inspect.ListType: ((list,), "a list"),
    inspect.TupleType: ((list,), "a list of two"),
}
_ELSEWHERE = {
    "at": "only lines of a workload file have it",
    "tenant": "only lines of a workload file have it; a tenant writes to its own topic",
    "duration": "only submissions in a workload file have it",
}


class _Object(dict[str, Any]):
    """A JSON object that remembers a key that it was given twice."""

    __slots__ = ("repeated",)

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.repeated: str | None = None
        for key, value in pairs:
            if key in self:
                self.repeated = key
            self[key] = value


def check_form(value: bytes, topic: Topic | None) -> None:
    """Raise RefusedError if this is not one of the topic's messages, with fields of the right names and kinds."""
    message = _parse(value)
    kind = message.get("type")
    if kind is None:
        raise RefusedError("INVALID", "type is missing")
    if not isinstance(kind, str) or kind not in wire.FORMS:
        hint = _did_you_mean(kind, list(wire.FORMS)) if isinstance(kind, str) else None
        raise checks.invalid("type", kind, hint or f"expected one of {', '.join(wire.FORMS)}")
    if topic is not None and wire.FORMS[kind] not in wire.CARRIED[topic]:
        raise RefusedError("WRONG_TOPIC", f"{kind} belongs on the {wire.topic_of(kind)} topic, not on {topic}")
    _check("", message, _form(kind))


def _parse(value: bytes) -> _Object:
    start = value.lstrip(b" \t\r\n")[:1]
    if start != b"{":
        found = shown(value[:200].decode(errors="replace")) if start else "empty"
        raise RefusedError("MALFORMED", f"a message is one JSON object, and this is {found}")
    checks.nesting("the message", value, _NESTING)
    try:
        text = value.decode()
        msgspec.json.decode(value, type=msgspec.Raw)  # stricter than the standard library's parser
    except UnicodeDecodeError as error:
        raise RefusedError("MALFORMED", f"the message is not UTF-8 (byte {error.start})") from None
    except msgspec.DecodeError as error:
        hint = "; JSON has no NaN or Infinity" if _NOT_FINITE.search(value) else ""
        raise RefusedError("MALFORMED", f"{error}{hint}") from None
    message: _Object = json.loads(text, object_pairs_hook=_Object, parse_int=_integer)
    return message


def _integer(digits: str) -> float:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else math.inf


@cache
def _form(kind: str) -> inspect.Type:
    return inspect.type_info(wire.FORMS[kind])


def _choices(expected: inspect.Type) -> list[inspect.Type]:
    if isinstance(expected, inspect.Metadata):
        return _choices(expected.type)
    if isinstance(expected, inspect.UnionType):
        return [choice for member in expected.types for choice in _choices(member)]
    return [expected]


def _check(field: str, value: Any, expected: inspect.Type) -> None:
    choices = _choices(expected)
    fitting = next((choice for choice in choices if _fits(value, choice)), None)
    if isinstance(fitting, inspect.RawType):
        return
    if isinstance(value, float) and math.isinf(value):
        raise RefusedError("TOO_LARGE", f"{field} is a number that is out of range")
    if fitting is None:
        raise checks.invalid(field, value, f"expected {_described(choices)}")
    if isinstance(value, _Object) and value.repeated is not None:
        raise RefusedError("INVALID", f"{field or 'the message'} has {shown(value.repeated)} twice")
    if isinstance(fitting, inspect.StructType):
        _check_fields(field, value, fitting)
    elif isinstance(fitting, inspect.DictType):
        for key, item in islice(value.items(), _ENTRIES_CHECKED):
            _check(field + "." + shown(key).strip('"'), item, fitting.value_type)
    elif isinstance(fitting, inspect.ListType | inspect.TupleType):
        item_type = fitting.item_type if isinstance(fitting, inspect.ListType) else fitting.item_types[0]
        for index, item in enumerate(value[:_ENTRIES_CHECKED]):
            _check(f"{field}[{index}]", item, item_type)


def _check_fields(field: str, value: _Object, form: inspect.StructType) -> None:
    known = {member.encode_name: member for member in form.fields}
    for key, item in value.items():
        is_absent = item is None and form.tag is not None  # see `nulls.py`
        if key not in known and key != form.tag_field and not is_absent:
            hint = _ELSEWHERE.get(key) or _did_you_mean(key, list(known)) or f"the fields are {', '.join(known)}"
            raise RefusedError("INVALID", f"unknown field {shown(key)} in {field or form.tag}: {hint}")
    for key, member in known.items():
        inner = f"{field}.{key}" if field else key
        if value.get(key) is not None:
            _check(inner, value[key], member.type)
        elif member.required:
            raise RefusedError("INVALID", f"{inner} is missing")


def _fits(value: Any, choice: inspect.Type) -> bool:
    match choice:
        case inspect.RawType():
            return True
        case inspect.NoneType():
            return value is None
        case inspect.IntType() if isinstance(value, float):
            return value.is_integer() and abs(value) < 2**53
        case inspect.LiteralType():
            return value in choice.values
        case inspect.StructType() if choice.tag:
            return isinstance(value, dict) and value.get("type") == choice.tag
        case inspect.StructType() | inspect.DictType():
            return isinstance(value, dict)
        case inspect.TupleType():
            return isinstance(value, list) and len(value) == len(choice.item_types)
    return type(value) in _KINDS[type(choice)][0]


def _described(choices: list[inspect.Type]) -> str:
    words: list[str] = []
    for choice in choices:
        if isinstance(choice, inspect.LiteralType):
            words += map(shown, choice.values)
        elif isinstance(choice, inspect.StructType) and choice.tag:
            words.append(f"a {choice.tag}")
        elif isinstance(choice, inspect.StructType | inspect.DictType):
            words.append("an object")
        elif not isinstance(choice, inspect.NoneType):
            words.append(_KINDS[type(choice)][1])
    if "a number" in words and "an integer" in words:
        words.remove("an integer")
    return " or ".join(words)


def _did_you_mean(word: str, known: list[str]) -> str | None:
    from difflib import get_close_matches

    close = get_close_matches(word[:100].lower(), known, n=1, cutoff=0.7)
    return f'did you mean "{close[0]}"?' if close else None
