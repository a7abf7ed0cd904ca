"""`allotd`, with snapshots so frequent that faults meet them. With UNFENCED set, it is also broken on purpose."""

import functools
import os

from allotd.cli import run
from allotd.cli.main import main
from allotd.connection import Connection

if __name__ == "__main__":
    run.Settings = functools.partial(run.Settings, snapshot_bytes=300_000)
    if os.environ.get("UNFENCED"):
        # With a transactional id for each process, none fences another.
        Connection.transactional_id = f"unfenced-{os.getpid()}"
    main()
