"""What may differ between workers. None of it can sway a decision that the journal does not record."""

import os
import random
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from allotd.journal.frames import CHUNK_BYTES

BEAT_SECONDS = 0.5  # an idle leader writes this often: so that standbys hear it, and it learns if it was fenced


@dataclass(frozen=True)
class Settings:
    history_seconds: float = 14 * 86_400
    takeover_seconds: float = 8  # of silence from the leader

    # Of each input's queue. A queue that has reached either takes nothing more.
    queue_messages: int = 20_000
    queue_bytes: int = 8 << 20
    tenants_bytes: int = 32 << 20  # fetched ahead for all tenants; at the very most, four times as much

    snapshot_bytes: int = 32 << 20  # the least journal between two snapshots under load, before compression
    chunk_bytes: int = CHUNK_BYTES

    # What a simulation replaces.
    name: str = field(default_factory=lambda: f"{socket.gethostname()}:{os.getpid()}")
    clock: Callable[[], float] = time.time
    chance: random.Random = field(default_factory=random.Random)

    def new_nonce(self) -> str:
        return f"{self.chance.getrandbits(64):016x}"
