"""Rewrites msgspec's JSON Schema in the plain forms from which generators of types make typed fields."""

from typing import Any

Json = dict[str, Any]

_NULL = {"type": "null"}


def plain_message(form: Json) -> Json:
    """The schema of a message, or of a part of one."""
    return form | {"properties": {name: _plain(field) for name, field in form["properties"].items()}}


def plain_event(form: Json) -> Json:
    """The same for what allotd writes. It leaves out what is absent, and a later version may add names to any set."""
    fields = {}
    for name, field in form["properties"].items():
        choices = _choices(field)
        if name not in form["required"]:
            choices = [choice for choice in choices if choice != _NULL]
        if name != "type" and all("enum" in choice for choice in choices):
            names = [known for choice in choices for known in choice["enum"]]
            choices = [{"type": "string", "description": f"One of {', '.join(names)}, or a name that is added later."}]
        fields[name] = _joined(choices)
    return form | {"properties": fields}


def _plain(schema: Json) -> Json:
    return _joined(_choices(schema))


def _choices(schema: Json) -> list[Json]:
    """The alternatives of nested `anyOf`s, in one list."""
    # The default is how Python spells "absent". AsyncAPI has another form of discriminator, and `type` does its job.
    shared = {key: value for key, value in schema.items() if key not in ("anyOf", "default", "discriminator")}
    if "anyOf" not in schema:
        return [shared]
    return [shared | choice for member in schema["anyOf"] for choice in _choices(member)]


def _joined(choices: list[Json]) -> Json:
    """One schema with a list of types where that says the same, because a keyword binds only its own type."""
    choices = [_plain_choice(choice) for choice in choices]
    if len(choices) == 1:
        return choices[0]
    # Of an `anyOf` go-jsonschema makes one struct, which is wrong for two messages that give one name different types.
    if all("$ref" in choice for choice in choices):
        return {"oneOf": choices}
    if any("$ref" in choice for choice in choices):
        return {"anyOf": choices}
    joined = {key: value for choice in choices for key, value in choice.items()}
    types = [choice["type"] for choice in choices]
    if "number" in types and "integer" in types:
        types.remove("integer")
    if "enum" in joined:  # it binds every type, and with a null in it go-jsonschema leaves the field untyped
        joined = {"oneOf": choices}
    return joined | {"type": types if len(types) > 1 else types[0]}


def _plain_choice(choice: Json) -> Json:
    plain = dict(choice)
    if "enum" in plain:
        plain["type"] = "string"
    if "prefixItems" in plain:  # AsyncAPI and most generators predate it. The only tuple is a pair of ports.
        plain["items"] = plain.pop("prefixItems")[0]
    for key in ("items", "additionalProperties"):
        if key in plain:
            plain[key] = _plain(plain[key])
    return plain
