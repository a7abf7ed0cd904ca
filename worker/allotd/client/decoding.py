"""Reads an event, also if a later release has given it a reason that this one does not know."""

from typing import get_args

import msgspec

from allotd.messages.events import AnyEvent
from allotd.messages.wire import type_of

_FORMS = {type_of(form): form for form in get_args(AnyEvent)}
_WITH_ANY_REASON = {
    name: msgspec.defstruct(form.__name__, [("reason", str)], bases=(form,), tag=name)
    for name, form in _FORMS.items()
    if "reason" in form.__struct_fields__
}
_decode = msgspec.json.Decoder(AnyEvent).decode

KNOWN_TYPES = frozenset(_FORMS)


def read_event(value: bytes) -> AnyEvent:
    """Its type must be a known one. An unknown reason is kept as the text that it is."""
    try:
        event: AnyEvent = _decode(value)
    except msgspec.ValidationError:
        name = msgspec.json.decode(value)["type"]
        if name not in _WITH_ANY_REASON:
            raise
        event = _FORMS[name](**msgspec.structs.asdict(msgspec.json.decode(value, type=_WITH_ANY_REASON[name])))
    return event
