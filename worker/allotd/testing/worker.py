"""An `allotd run` process under a test's control."""

import http.client
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from allotd.broker import free_port
from allotd.broker.processes import ChildProcess

# A first start compiles the kernels.
READY_SECONDS = 300


class WorkerProcess(ChildProcess):
    """Has `stop()`, `kill()`, `output()` and `process`. The caller's own ALLOTD_* variables do not reach it."""

    def __init__(self, arguments: Sequence[str], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.http = f"127.0.0.1:{free_port()}"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("ALLOTD_")}
        command = [sys.executable, "-m", "allotd", "run", "--http", self.http, *arguments]
        super().__init__(command, log, inherited | dict(env or {}))

    def get(self, path: str) -> tuple[int, str]:
        """The status and body of one of its pages. The status is 0 if nothing answers."""
        connection = http.client.HTTPConnection(self.http, timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except OSError:
            return 0, ""
        finally:
            connection.close()

    def wait_until_ready(self, timeout: float = READY_SECONDS) -> None:
        deadline = time.monotonic() + timeout
        while self.get("/readyz")[0] != 200:
            if not self.running:
                raise RuntimeError(f"the worker ended with status {self.process.returncode}:\n{self.output()}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"the worker was not ready after {timeout} s:\n{self.output()}")
            time.sleep(0.05)
