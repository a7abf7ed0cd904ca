"""JSON Schema and AsyncAPI, from the types of messages and events: `python -m allotd.messages.schemas DIR`."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any, get_args

import msgspec

from allotd import __version__
from allotd.messages import wire
from allotd.messages.events import AnyEvent, HostTasks, HostUnwanted, HostWanted

Json = dict[str, Any]

_EVENTS = get_args(AnyEvent)
_TENANTS_EVENTS = [form for form in _EVENTS if form not in (HostTasks, HostWanted, HostUnwanted)]
_PARAMETERS = {
    "pool": {"description": "The pool's name.", "default": "default"},
    "tenant": {"description": "The tenant's id."},
}
_TOPICS: dict[str, tuple[Sequence[type[msgspec.Struct]], str]] = {
    "tasks": (wire.CARRIED["tasks"], "Written by producers. With several partitions, key by id."),
    "quotas": (wire.CARRIED["quotas"], "Written by operators."),
    "hosts": (wire.CARRIED["hosts"], "Written by executors and operators. Key by the host's id."),
    "events": (_EVENTS, "Written by the worker, to one partition. Read it with read_committed."),
    "tenant.{tenant}.tasks": (wire.CARRIED["tasks"], "Written by one tenant, with its own ids."),
    "tenant.{tenant}.events": (_TENANTS_EVENTS, "One tenant's events, with its own ids. Read it with read_committed."),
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
    for component in components.values():
        for member in component["properties"].values():
            member.pop("default", None)  # it is how Python spells "absent", not what an absent field means
    return references, components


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
    forms = [*wire.FORMS.values(), *_EVENTS]
    references, components = _components(forms, "#/components/schemas")
    messages = {
        wire.type_of(form): {"name": wire.type_of(form), "payload": reference}
        for form, reference in zip(forms, references, strict=True)
    }
    channels, operations = {}, {}
    for topic, (carried, description) in _TOPICS.items():
        address = f"allotd.{{pool}}.{topic}"
        words = topic.replace(".{tenant}", "").split(".")
        channel = "-".join(words)
        channels[channel] = {
            "address": address,
            "description": description,
            "parameters": {name: about for name, about in _PARAMETERS.items() if f"{{{name}}}" in address},
            "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in map(wire.type_of, carried)},
        }
        action = "send" if topic.endswith("events") else "receive"
        operation = action + "".join(map(str.title, words))
        operations[operation] = {"action": action, "channel": {"$ref": f"#/channels/{channel}"}}
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "allotd", "version": __version__, "description": "A pool's topics, as its worker sees them."},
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
