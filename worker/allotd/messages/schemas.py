"""JSON Schema and AsyncAPI, from the types of messages and events: `python -m allotd.messages.schemas DIR`."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import NamedTuple, get_args

import msgspec

from allotd import __version__
from allotd.messages import wire
from allotd.messages.events import AnyEvent, HostTasks, HostUnwanted, HostWanted
from allotd.messages.orders import Order, OrdersLayout
from allotd.messages.output import OutputPiece
from allotd.messages.plain_schema import Json, plain_event, plain_message

_EVENTS = get_args(AnyEvent)
_TENANTS_EVENTS = [form for form in _EVENTS if form not in (HostTasks, HostWanted, HostUnwanted)]
_PARAMETERS = {
    "pool": {"description": "The pool's name.", "default": "default"},
    "tenant": {"description": "The tenant's id."},
}


class _Channel(NamedTuple):
    forms: Sequence[type[msgspec.Struct]]
    action: str  # what allotd does with it, in AsyncAPI's words
    description: str


_CHANNELS = {
    "tasks": _Channel(wire.CARRIED["tasks"], "receive", "Written by producers. With several partitions, key by id."),
    "quotas": _Channel(wire.CARRIED["quotas"], "receive", "Written by operators."),
    "hosts": _Channel(wire.CARRIED["hosts"], "receive", "Written by executors and operators. Key by the host's id."),
    "events": _Channel(_EVENTS, "send", "Written by the worker, to one partition. Read it with read_committed."),
    "orders": _Channel(
        [*get_args(Order), OrdersLayout],
        "send",
        "Written by the worker. A host's partition is the CRC-32 of its id, modulo the partitions of the latest "
        "orders.layout. Read it with read_committed.",
    ),
    "output": _Channel([OutputPiece], "send", "Written by agents. The key is the task's id, up to its first slash."),
    "tenant.{tenant}.tasks": _Channel(wire.CARRIED["tasks"], "receive", "Written by one tenant, with its own ids."),
    "tenant.{tenant}.events": _Channel(
        _TENANTS_EVENTS, "send", "One tenant's events, with its own ids. Read it with read_committed."
    ),
    "tenant.{tenant}.output": _Channel([OutputPiece], "send", "What one tenant's tasks print, with its own ids."),
}


def documents() -> dict[str, str]:
    """The text of each file in schemas/."""
    messages = _json_schema(
        "allotd message",
        "The form of a message. The worker checks more: units, names, limits, and fields that must agree.",
        list(wire.FORMS.values()),
    )
    events = _json_schema("allotd event", "Consumers ignore the types and fields that they do not know.", _EVENTS)
    files = {"messages.schema.json": messages, "events.schema.json": events, "asyncapi.json": _asyncapi()}
    return {name: json.dumps(document, indent=2) + "\n" for name, document in files.items()}


def _components(forms: Sequence[type[msgspec.Struct]], place: str) -> tuple[Sequence[Json], Json]:
    references, components = msgspec.json.schema_components(forms, ref_template=place + "/{name}")
    for name, component in components.items():
        is_of_a_message = component.get("additionalProperties") is False  # only messages refuse unknown fields
        components[name] = plain_message(component) if is_of_a_message else plain_event(component)
    return references, components


def _name(form: type[msgspec.Struct]) -> str:
    return "output" if form is OutputPiece else wire.type_of(form)


def _json_schema(title: str, description: str, forms: Sequence[type[msgspec.Struct]]) -> Json:
    references, components = _components(forms, "#/$defs")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": title,
        "description": description,
        "oneOf": list(references),
        "$defs": components,
    }


def _asyncapi() -> Json:
    forms = [*wire.FORMS.values(), *_EVENTS, OrdersLayout, OutputPiece]
    references, components = _components(forms, "#/components/schemas")
    messages = {
        _name(form): {"name": _name(form), "payload": reference}
        for form, reference in zip(forms, references, strict=True)
    }
    channels = {}
    operations = {}
    for topic, (carried, action, description) in _CHANNELS.items():
        address = f"allotd.{{pool}}.{topic}"
        words = topic.replace(".{tenant}", "").split(".")
        channel = "-".join(words)
        channels[channel] = {
            "address": address,
            "description": description,
            "parameters": {name: about for name, about in _PARAMETERS.items() if f"{{{name}}}" in address},
            "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in map(_name, carried)},
        }
        operation = action + "".join(map(str.title, words))
        operations[operation] = {"action": action, "channel": {"$ref": f"#/channels/{channel}"}}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "allotd", "version": __version__, "description": "A pool's topics, as allotd sees them."},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages, "schemas": components},
    }


def _differs(path: str, text: str) -> bool:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read() != text
    except FileNotFoundError:
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a file is out of date")
    options = parser.parse_args()
    for name, text in documents().items():
        path = f"{options.directory}/{name}"
        if not options.check:
            with open(path, "w", encoding="utf-8") as file:
                file.write(text)
        elif _differs(path, text):
            sys.exit(f"{path} is out of date: run python -m allotd.messages.schemas {options.directory}")


if __name__ == "__main__":
    main()
