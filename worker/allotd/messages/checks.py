"""Checks of single values. Each returns the value as it is stored, or raises RefusedError."""

import json
import re
import sys
from collections.abc import Sized
from itertools import accumulate

import msgspec

from allotd.messages import limits, wire
from allotd.messages.codes import RejectReason

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # what reading JSON can raise
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
TENANT_ID = re.compile(wire.TENANT_PATTERN)
# The version ff and ids of zeros are invalid too. The schemas leave that out, since Go's patterns cannot look ahead.
TRACEPARENT = re.compile(r"(?!ff|..-0{32}|.{35}-0{16})" + wire.TRACEPARENT_PATTERN)
SECRET_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")  # that of a variable, and of a file on the host
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_SHOWN_CHARACTERS = 60


class RefusedError(Exception):
    def __init__(self, reason: RejectReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


def shown(value: object) -> str:
    """A value as JSON, short and safe to print."""
    if isinstance(value, str):
        value = value[: _SHOWN_CHARACTERS + 1]
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "..."
    return printable(text)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def invalid(field: str, value: object, why: str) -> RefusedError:
    return RefusedError("INVALID", f"{field} is {shown(value)}: {why}")


def too_large(field: str, value: object, limit: object) -> RefusedError:
    return RefusedError("TOO_LARGE", f"{field} is {shown(value)}: the limit is {limit}")


def at_most(field: str, items: Sized, limit: int, unit: str = "entries") -> None:
    if len(items) > limit:
        raise RefusedError("TOO_LARGE", f"{field} has {len(items):,} {unit}: the limit is {limit:,}")


def name(field: str, value: str, most_bytes: int = limits.NAME_BYTES) -> str:
    if not value:
        raise invalid(field, value, "it must not be empty")
    if len(value) * 4 > most_bytes and (size := len(value.encode())) > most_bytes:
        raise RefusedError("TOO_LARGE", f"{field} is {shown(value)}, of {size:,} bytes: the limit is {most_bytes}")
    if not value.isprintable() and CONTROL.search(value):
        raise invalid(field, value, "it must not have control characters")
    return value


def reference(field: str, id: str, most_bytes: int = limits.JOB_TASK_ID_BYTES) -> str:
    """The id of existing work. That may be a tenant's, whose prefix does not count towards the limit."""
    if 0 < len(id) * 4 <= most_bytes and id.isprintable():  # as nearly all are, and every finish comes here
        return id
    tenant, colon, _ = id.partition(":")
    if colon and TENANT_ID.fullmatch(tenant):
        most_bytes += len(tenant) + 1
    return name(field, id, most_bytes)


def tenant_id(field: str, value: str) -> str:
    if not TENANT_ID.fullmatch(name(field, value, limits.TENANT_ID_BYTES)):
        raise invalid(field, value, 'a tenant\'s id has only letters, digits, "_" and "-"')
    return sys.intern(value)


def traceparent(value: str | None) -> str | None:
    if value is not None and not TRACEPARENT.fullmatch(value):
        raise invalid("traceparent", value, "expected W3C's form, 00-<32 hex digits>-<16 hex digits>-<2 hex digits>")
    return value


def names(field: str, values: list[str], limit: int) -> tuple[str, ...]:
    at_most(field, values, limit)
    return tuple(sorted({name(f"an entry of {field}", value) for value in values}))


def label_value(field: str, value: str | bool | int | float) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text and name(field, text)


def group(field: str, path: str, *, may_end_in_star: bool = False) -> str:
    levels = name(field, path).split("/")
    if "" in levels:
        raise invalid(field, path, 'a group is a path such as "ml/vision", with no empty level')
    if any(level != level.strip() for level in levels):
        raise invalid(field, path, "a level must not start or end with a space")
    if "*" in (levels[:-1] if may_end_in_star else levels):
        raise invalid(field, path, '"*" is not a group; only a quota may have it, as its last level')
    at_most(field, levels, limits.GROUP_DEPTH, "levels")
    return sys.intern(path)


def whole(field: str, value: int, least: int, most: int) -> int:
    if value < least:
        raise invalid(field, value, f"it must be at least {least:,}")
    if value > most:
        raise too_large(field, value, f"{most:,}")
    return value


def rank(field: str, value: int) -> int:
    if abs(value) > limits.PRIORITY:
        raise too_large(field, value, f"{limits.PRIORITY:,}, of either sign")
    return value


def number(field: str, value: float, most: int, *, zero: bool = True) -> float:
    if value < 0 or (value == 0 and not zero):
        raise invalid(field, value, "it must be at least 0" if zero else "it must be above 0")
    if value > most:
        raise too_large(field, value, f"{most:,}")
    return abs(value)  # -0.0 would be stored with its sign


def seconds(field: str, value: float | None, *, zero: bool = True) -> float | None:
    return None if value is None else float(number(field, value, limits.SECONDS, zero=zero))


def grace(value: float | None) -> float | None:
    return None if value is None else float(number("grace", value, limits.GRACE_SECONDS))


def nesting(field: str, text: bytes, limit: int) -> None:
    if text.count(b"[") + text.count(b"{") > limit:
        steps = memoryview(_STRING.sub(b"", text).translate(_DEPTH_CHANGES, _NOT_BRACKETS)).cast("b")
        if (depth := max(accumulate(steps), default=0)) > limit:
            raise RefusedError("TOO_LARGE", f"{field} is nested {depth:,} deep: the limit is {limit}")


def opaque(field: str, raw: msgspec.Raw | None, most_bytes: int) -> bytes:
    """JSON that is handed back, on one line. What a consumer's parser would choke on is refused."""
    if raw is None or (text := bytes(raw)) == b"null":
        return b""
    at_most(field, text, most_bytes, "bytes")
    nesting(field, text, limits.NESTING)
    try:
        msgspec.json.decode(text)
    except msgspec.ValidationError:
        raise RefusedError("TOO_LARGE", f"{field} has a number that is out of range; send it as text") from None
    # JSON has raw line breaks only between its tokens.
    return text.translate(None, b"\r\n")
