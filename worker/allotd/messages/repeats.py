"""Refusing a key that is given twice, because parsers disagree about which one counts.

msgspec keeps the last in silence, so colons are counted: what was read accounts for all of a message's, unless a key
was dropped.
"""

import msgspec

from allotd.messages import wire
from allotd.messages.diagnosis import check_form

_BACKSLASH = ord("\\")
_encode = msgspec.json.Encoder().encode


def check_read(value: bytes, message: wire.Message) -> None:
    """Raise RefusedError if `value`, which was read as `message`, has a key twice."""
    if may_repeat_keys(value, _encode(message)):
        check(value)


def check(value: bytes) -> None:
    """The same, for when a quick count has failed. Nulls and colons in text upset that, but not this one."""
    try:
        suspect = may_repeat_keys(value, _encode(msgspec.json.decode(value)))
    except msgspec.ValidationError:
        suspect = True
    if suspect:  # only `meta` and real repeats get here
        check_form(value, None)


def may_repeat_keys(value: bytes, rewritten: bytes) -> bool:
    """False only if writing a message out again has dropped none of its keys."""
    if value.count(b":") != rewritten.count(b":"):
        return True
    return _BACKSLASH in value and b"\\u003a" in value.lower()  # a colon spelt so would upset the count
