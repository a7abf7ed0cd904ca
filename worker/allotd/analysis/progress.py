"""How long work says where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]  # what is being done, how much is done, and of how much if known


def quietly(stage: str, done: int, total: int | None) -> None:
    pass
