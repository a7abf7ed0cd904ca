"""The `output` topic: what tasks print, as their agents send it."""

from typing import Literal

from msgspec import Struct

Stream = Literal["stdout", "stderr"]


class OutputPiece(Struct, omit_defaults=True):
    """An attempt's first piece has no text, and its last has `end`. An agent that restarts may repeat some text."""

    id: str
    attempt: int
    host: str
    at: int = 0  # characters that the attempt printed before this piece, on both streams together
    stream: Stream = "stdout"
    text: str = ""
    job: str | None = None
    grace: float = 0  # on the first piece: how long after a stop it may still print
    end: bool = False


def output_key(id: str) -> bytes:
    """The same for a job and its tasks, whose ids are <job>/<name>/<index>, so one partition has all of it."""
    return id.partition("/")[0].encode()
