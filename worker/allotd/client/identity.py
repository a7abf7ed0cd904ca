"""The name under which an executor takes a host. One name must never be in use twice at the same time."""

import contextlib
import hashlib
import os
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path


def boot_id() -> str:
    """It differs between machines, even copies of one disk, and changes with each boot. Empty outside Linux."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


@contextlib.contextmanager
def executor_name(pool: str, host: str) -> Iterator[str]:
    """The name of the last executor for this host on this machine, if that one has ended. Otherwise a new one."""
    name = uuid.uuid4().hex
    with contextlib.ExitStack() as stack:
        if boot := boot_id():
            with contextlib.suppress(OSError):
                # An abstract socket address is a lock that needs no file, within one network namespace.
                lock = stack.enter_context(socket.socket(socket.AF_UNIX))
                lock.bind(f"\0allotd-{hashlib.sha256(f'{pool}/{host}'.encode()).hexdigest()}")
                name = f"{boot}/{os.stat('/proc/self/ns/net').st_ino}"
        yield name
