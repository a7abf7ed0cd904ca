"""Short ways to write workloads and to simulate them in this process."""

import io
import json

import msgspec

from allotd.analysis.simulation import Simulation
from allotd.analysis.workload import read_lines
from tests.runtime.messages import host, task  # noqa: F401


def say(type, id, **fields):
    return {"type": type, "id": id} | fields


def text(*lines):
    """Bytes are taken as they are, with their own line end."""
    return b"".join(line if isinstance(line, bytes) else json.dumps(line).encode() + b"\n" for line in lines)


def run(simulation, *lines, until=None):
    rounds = simulation.run(read_lines(io.BytesIO(text(*lines))), until)
    return [json.loads(msgspec.json.encode(event)) for decided in rounds for event in decided.events]


def simulate(*lines, until=None, **options):
    return run(Simulation("file", **options), *lines, until=until)


def seen(events, type, *fields):
    return [tuple(event.get(field) for field in fields) for event in events if event["type"] == type]
