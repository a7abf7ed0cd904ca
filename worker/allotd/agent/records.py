"""What is kept on disk about an attempt, for an agent that restarts. A newer release has to be able to read it."""

import os
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct

from allotd.messages.events import Used
from allotd.messages.output import SUCCESS_RESULT

Record = TypeVar("Record")

NOT_FOUND, NOT_RUNNABLE = 127, 126  # the statuses of a command that cannot start, as a shell gives them
WORK_VARIABLE = "TASK_DIR"
VARIABLES_FILE = "variables"  # in the directory of a container's attempt, which only the agent's user can enter

_BUFFER_BYTES = 4096  # giving one spares asking whether the file is a terminal


class Container(Struct):
    engine: str
    name: str
    image: str = ""
    # These two are for a tenant's.
    user: str | None = None  # UID:GID
    variables: str | None = None  # the text of `VARIABLES_FILE`


class Launch(Struct):
    """What a supervisor is to run."""

    command: list[str]
    environment: dict[str, str]
    directory: str
    time: float
    grace: float
    output_bytes: int
    user: str | None = None
    cpu: float | None = None
    memory: int | None = None
    cgroups: dict[str, str] = {}  # the attempt's own directory for each controller
    container: Container | None = None
    free_bytes: int = 0  # on the disk of its directory, when it began
    inherits: bool = True  # the supervisor's own environment, besides `environment`
    umask: int = -1  # as `Popen` takes it: by default the supervisor's
    hides_other_users: bool = False  # their processes, and so their commands
    starts_in: str | None = None  # if not in `directory`
    needs: list[str] = []  # the paths that its user must be able to enter or run
    secrets: dict[str, str] = {}  # more variables, which are left out of what is saved


class AttemptOutcome(Struct):
    result: dict[str, Any]  # `exit`, `signal` and `error`, where they apply
    stopped: bool = False  # it was cut short, so even a status of 0 does not mean that its work is done
    host_fault: bool = False  # the machine was to blame, and `error` says how
    disk_trouble: str | None = None  # what was wrong with the disk when it failed
    output_size: int | None = None  # of the file `output`, once the disk has taken all of it
    used: Used | None = None
    unsuited: bool = False  # it was not run, since this host lacks something that it needs

    @classmethod
    def of_host_fault(cls, cause: str) -> Self:
        return cls({"error": cause}, stopped=True, host_fault=True)

    @property
    def failed(self) -> bool:
        return self.stopped or self.result != SUCCESS_RESULT


class AttemptFiles:
    """Each path is made when it is asked for, since most attempts need few of them."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @property
    def task(self) -> Path:
        return self.directory / "task.json"

    @property
    def launch(self) -> Path:
        return self.directory / "launch.json"

    @property
    def output(self) -> Path:
        """The supervisor makes it before it starts anything."""
        return self.directory / "output"

    @property
    def sent(self) -> Path:
        """It holds the place in `output` before which Kafka has everything."""
        return self.directory / "sent.json"

    @property
    def outcome(self) -> Path:
        return self.directory / "outcome.json"


def save(path: Path, value: object) -> None:
    draft = f"{path}.draft"
    with open(draft, "wb") as file:
        file.write(msgspec.json.encode(value))
    os.replace(draft, path)


def save_first(path: Path, value: object) -> None:
    """Quicker than `save`, where there is no older version to protect. What is cut short reads as missing."""
    with open(path, "wb", buffering=_BUFFER_BYTES) as file:
        file.write(msgspec.json.encode(value))


def load(path: Path, form: type[Record]) -> Record | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=form)
    except (OSError, msgspec.DecodeError):  # a power cut can leave it empty
        return None
