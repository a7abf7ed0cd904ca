"""The files through which the agent and an attempt's supervisor speak. They are all that a restarted agent needs."""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from allotd.messages.output import Stream

Record = TypeVar("Record")

WORK_VARIABLE = "TASK_DIR"  # its value is the attempt's own, so it also marks the attempt's processes


class Container(Struct):
    engine: str
    name: str


class Launch(Struct):
    """What a supervisor is to run."""

    command: list[str]
    environment: dict[str, str]  # besides the supervisor's own
    directory: str
    time: float
    grace: float
    output_bytes: int
    user: str | None = None
    cpu: float | None = None
    memory: int | None = None
    cgroups: dict[str, str] = {}  # the attempt's own directory for each controller
    container: Container | None = None


class AttemptOutcome(Struct):
    result: dict[str, Any]  # `exit`, `signal` and `error`, where they apply
    stopped: bool = False  # it was told to stop, so even a status of 0 does not mean that its work is done

    @property
    def failed(self) -> bool:
        return self.stopped or self.result != {"exit": 0}


class Printed(Struct, array_like=True):
    """A line of the file `output`."""

    stream: Stream
    at: int  # characters before it, on both streams together
    text: str


class AttemptFiles:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.task = directory / "task.json"
        self.launch = directory / "launch.json"
        self.output = directory / "output"  # the supervisor makes it before it starts anything
        self.sent = directory / "sent.json"  # how many bytes of `output` Kafka has
        self.outcome = directory / "outcome.json"
        self.faults = directory / "supervisor.log"
        # A named pipe. It has a reader exactly while the supervisor lives, and a byte in it means "stop".
        self.control = directory / "control"


def save(path: Path, value: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(value))
    os.replace(draft, path)


def load(path: Path, form: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=form)
    except (FileNotFoundError, msgspec.DecodeError):  # a power cut can leave it empty
        return None
