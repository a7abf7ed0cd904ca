"""Tasks' secrets: the keys of one Secret in each namespace, named as the agent's files are, with dots for slashes.

A pod only refers to them. Their values are read here to find the nearest group's, and to keep them out of the output.
"""

import zlib
from collections.abc import Mapping

import msgspec

from allotd.agent import secrets
from allotd.agent.errors import CannotLaunchError
from allotd.kubernetes.api import NOT_FOUND, Api, ApiError
from allotd.messages.events import TaskAssigned

SECRET = "allotd-secrets"

Values = Mapping[str, bytes]  # by key


class _Secret(msgspec.Struct):
    data: dict[str, bytes] = {}


async def read(api: Api, namespace: str) -> Values:
    try:
        async with api.turn():
            answer = await api.send("GET", f"/api/v1/namespaces/{namespace}/secrets/{SECRET}")
    except ApiError as error:
        if error.code == NOT_FOUND:
            return {}
        raise
    return msgspec.json.decode(answer, type=_Secret).data


def keys_of(task: TaskAssigned, names: list[str], values: Values, namespace: str) -> dict[str, str]:
    """By name. A refusal reaches the submitter, so it tells nothing of the other keys."""
    found = {}
    for name in names:
        secrets.check_name(name)
        keys = [f"{place.replace('/', '.')}.{name}" for place in secrets.places_of(task)]
        key = next((key for key in keys if key in values), None)
        if key is None:
            remedy = f": an operator must put it in the Secret {namespace}/{SECRET}, as {keys[0]}" if keys else ""
            raise CannotLaunchError(f"this cluster has no secret {name} for {secrets.owner_of(task)}{remedy}")
        found[name] = key
    return found


def checksum(keys: Mapping[str, str], values: Values) -> int:
    """Long enough to notice that a value has changed, and too short to help anybody to guess it."""
    return zlib.crc32(b"\0".join(values.get(key, b"") for key in keys.values())) & 0xFFFF


def as_text(keys: Mapping[str, str], values: Values) -> dict[str, str]:
    """By name, as a task would print them."""
    texts = {name: values.get(key, b"").decode(errors="replace").strip() for name, key in keys.items()}
    return {name: text for name, text in texts.items() if text}
