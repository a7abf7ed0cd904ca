"""Whether the engine can run here. The light wheel, `allotd-client`, has its source and not its libraries."""

from importlib.util import find_spec

import click

ENGINE_LIBRARIES = ("aiohttp", "numba", "numpy", "prometheus_client")


class NoEngineError(click.ClickException):
    exit_code = 2

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} needs the engine, which allotd-client leaves out. Install the full allotd over it: "
            "`pip install .` in a clone, or `pip install git+URL` with the repository's URL"
        )


def has_engine() -> bool:
    return all(find_spec(library) for library in ENGINE_LIBRARIES)
