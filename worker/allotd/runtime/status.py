"""What a worker shows of itself. The worker keeps it current; others only read it, on the same event loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from allotd.engine.rounds import Decided
from allotd.messages.codes import Topic
from allotd.messages.commands import Question
from allotd.runtime.log import TenantTopic, Unwritable

if TYPE_CHECKING:
    from allotd.engine.engine import Engine
    from allotd.journal.summary import JournalSummary
    from allotd.state.pool import Pool

Role = Literal["starting", "standby", "leader", "stopped"]
# missing: or refused by the ACLs. unreadable: no leader, or damaged. lost: unread messages are gone. paused: by faults.
Trouble = Literal["missing", "unreadable", "lost", "paused"]


@dataclass
class InputLag:
    """One input topic, as its leader sees it."""

    lag: int = 0  # offsets that are not yet applied, with those in the queue and those behind a stall
    lag_seconds: float = 0.0  # for how long the oldest of them has been there
    stalled_seconds: float = 0.0  # for how long a producer's open transaction has kept the rest from being read
    queued: int = 0  # messages
    queued_bytes: int = 0


@dataclass
class TenantInput(InputLag):
    """A tenant's `tasks`, as the leader sees it."""

    trouble: Trouble | None = None  # why it is not being read
    cause: str = ""  # the same for a person, with what to do about it


@dataclass
class TenantOutput:
    """A tenant's `events`, as the leader sees it."""

    left_out: int = 0  # events, in the rounds that this process has led
    trouble: Unwritable | None = None  # why its latest were left out
    cause: str = ""  # the same for a person


@dataclass
class Status:
    role: Role = "starting"  # starting: compiling, loading, or behind on the journal
    leader: str | None = None  # whose barrier is the journal's last, unless it has resigned
    terms: int = 0  # how often this worker has taken the lead
    compiling: bool = False  # the kernels; meanwhile it leads if nobody else does, but slowly
    connected: bool = False  # False from an error of the log until the journal has been read again

    # None while it is loaded. Whole whenever it is not None, but do not keep it across an await.
    pool: "Pool | None" = None
    engine: "Engine | None" = None  # only a leader has one; as with `pool`
    journal: "JournalSummary | None" = None  # likewise
    committed: bool = True  # False while `pool` shows a round that may yet be lost

    progress: float = 0.0  # the event loop's time when the worker last took a step; about each second, even idle
    heard: float = 0.0  # the event loop's time when the broker last answered; twice a second at least, even idle
    troubled_at: float = -math.inf  # the event loop's time when Kafka last failed this worker, or the hosts
    hosts_writable_at: float = -math.inf  # and when heartbeats were last known to get through
    inputs: dict[Topic, InputLag] = field(default_factory=dict)  # empty unless it leads
    tenants: dict[str, TenantInput] = field(default_factory=dict)  # by id; empty unless it leads
    tenant_events: dict[str, TenantOutput] = field(default_factory=dict)  # by id, for those that have had any left out
    topics_to_make: dict[TenantTopic, None] = field(default_factory=dict)  # in turn, if the leader finds them missing
    journal_lag: int = 0  # offsets that a standby has yet to apply
    clock_drift: float = 0.0  # seconds by which a leader's machine is ahead of round time
    snapshots: int = 0  # written by this worker
    faults: int = 0  # of the engine

    # Called after each round's commit, with the seconds from its start; `pool` is then as that round left it.
    on_commit: list[Callable[[Decided, float], None]] = field(default_factory=list)
    # Called after those, with each question that the round read from a tenant's topic, and that tenant's id before it.
    on_question: list[Callable[[str, Question], None]] = field(default_factory=list)


def time_now(status: Status) -> float:
    """On the rounds' clock, which does not follow this machine's when that jumps."""
    return time.time() - status.clock_drift
