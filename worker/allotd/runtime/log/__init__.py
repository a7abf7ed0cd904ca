"""What a worker needs of a log. Kafka is one; `MemoryLog` is another, and one suite holds both to this page.

- Readers see only what is committed. Offsets rise, but not one by one: a transaction takes up some of its own.
- A commit is whole or absent, across topics, but for the events that a tenant's topic cannot take.
- Once a writer has been made, no earlier writer can commit, and its open transaction is gone.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from allotd.connection import PoolTopic
from allotd.kafka.records import Records, Writable
from allotd.messages.codes import Topic


class TenantTopic(NamedTuple):
    """One of a tenant's own topics."""

    tenant: str
    kind: PoolTopic


LogTopic = PoolTopic | TenantTopic
Output = Literal["events", "journal", "snapshots"]
Partition = tuple[LogTopic, int]
Orders = Mapping[int, Writable]  # by partition of the `orders` topic
ForTenants = Mapping[str, Writable]  # events, by tenant
# refused: by the ACLs. unavailable: no leader, or too few replicas. unfit: its settings, or any other refusal.
Unwritable = Literal["missing", "refused", "unavailable", "unfit"]

INPUTS: tuple[Topic, ...] = ("quotas", "hosts", "tasks")  # in the order that a round applies them
OUTPUTS: tuple[Output, ...] = ("events", "journal", "snapshots")
# These hold none of the pool's state, so their loss is no gap. Only `output` is optional.
FOR_EXECUTORS: tuple[PoolTopic, ...] = ("orders", "output")
FOR_QUESTIONS: tuple[PoolTopic, ...] = ("questions", "answers")  # both optional
EVENTS: Partition = ("events", 0)
JOURNAL: Partition = ("journal", 0)

RECORD_BYTES = 950_000  # the most that a worker writes in one record


def kind_of(topic: LogTopic) -> PoolTopic:
    return topic.kind if isinstance(topic, TenantTopic) else topic


class LogError(Exception):
    """The log did not do as it was asked, or did not say so. Trying again from the start may work."""


class Span(NamedTuple):
    """The offsets that a partition holds, committed or not; `end` is one past the last."""

    start: int
    end: int


class LeftOut(NamedTuple):
    """Events that a commit could not write to their tenant's topic."""

    events: int
    reason: Unwritable
    cause: str  # the same for a person


class LogReader(Protocol):
    async def read(self, wait_seconds: float) -> list[Records]:
        """What comes next, or nothing after the wait. Raises `LogError` at an offset that is not in the log."""

    async def close(self) -> None: ...


class TenantFailure(NamedTuple):
    """Why one tenant's `tasks` cannot be read just now. It is never raised, because the others go on."""

    cause: str
    is_missing: bool = False  # the topic does not exist, or the worker has no right to it


class Unread(Protocol):
    """Records of one partition that have been fetched, and are unpacked only as they are taken."""

    @property
    def end(self) -> int:
        """The offset after them."""

    @property
    def size(self) -> int:
        """The bytes of memory that they take now."""

    def take(self, records: int, most_bytes: int) -> Records:
        """The next few, stopping soon after either limit. Raises `LogError` if they are damaged."""


class Fetched(NamedTuple):
    """News of one partition of a tenant's `tasks`."""

    tenant: str
    partition: int
    offset: int  # from which it was asked for
    readable: int = 0  # where what is readable ends
    written: int = 0  # where it ends, with what is uncommitted
    unread: Unread | None = None  # None also if the next batch is larger than was asked for, until its turn comes
    failure: TenantFailure | None = None


class TenantReader(Protocol):
    """Reads the `tasks` of any number of tenants. Those with no news cost nothing."""

    def ask(self, tenant: str, offsets: Mapping[int, int], most_bytes: int) -> None:
        """Fetch from these offsets until told otherwise. `Log.tenant_spans` must have found the partitions."""

    def forget(self, tenant: str) -> None: ...

    async def read(self, wait_seconds: float) -> list[Fetched]:
        """The news, or nothing after the wait. It may answer what was asked before the last `ask` or `forget`."""

    def close(self) -> None: ...


class LogWriter(Protocol):
    order_partitions: int  # how many `orders` had when this writer was made; at least 1
    left_out: dict[str, LeftOut]  # of the last commit, by tenant

    @property
    def worn_out(self) -> bool:
        """Its last commit is known to have gone through, but it can make no other."""

    def keep_alive(self) -> AbstractContextManager[None]:
        """Around work that never awaits: if it takes long, the journal's end moves meanwhile, with no new entry."""

    async def commit(
        self, values: Mapping[Output, Writable], orders: Orders | None = None, tenants: ForTenants | None = None
    ) -> dict[Output, Span]:
        """Write these in one transaction, and say where the values went.

        After a `LogError` they may or may not be committed, and this writer commits nothing more.
        """

    async def close(self) -> None: ...


class Log(Protocol):
    """One pool's topics, and those of its tenants."""

    def name(self, topic: LogTopic) -> str: ...

    async def missing(self) -> list[PoolTopic]:
        """The inputs and outputs that do not exist."""

    async def partitions(self, topic: LogTopic) -> int:
        """How many it has now; 0 if it does not exist, or this user may not see it."""

    async def absent(self, topics: Sequence[TenantTopic]) -> list[TenantTopic]:
        """Those that are known not to exist."""

    async def create(self, topics: Sequence[LogTopic]) -> None: ...

    async def check_settings(self) -> None:
        """Raise `CannotRunError` if a topic is set up in a way that would lose data."""

    async def settle(self) -> None:
        """Wait until what it says of its topics can be believed, or raise `LogError`. Ask before declaring a loss."""

    async def check_writable(self, topic: PoolTopic) -> None:
        """Raise `LogError`, or take as long as they do, if a failing broker holds up those who write to the topic."""

    async def broker_time(self, position: int) -> float | None:
        """The broker's own time when it ended the first commit after this offset of the journal, if that is known."""

    async def spans(self, topics: Sequence[LogTopic]) -> dict[Partition, Span]: ...

    async def ends(self, topics: Sequence[LogTopic], *, committed: bool = True) -> dict[Partition, int]:
        """Where what is readable now ends, in every partition that these topics now have.

        Nothing is readable from the first record of an open transaction on. Unless `committed`, that counts too.
        """

    async def reader(self, topic: LogTopic, offsets: Mapping[int, int]) -> LogReader:
        """Read these partitions, each from its offset."""

    async def tenant_spans(self, tenants: Sequence[str]) -> dict[str, dict[int, Span] | TenantFailure]:
        """Of each partition of these tenants' `tasks`. It never raises."""

    def tenant_reader(self) -> TenantReader: ...

    async def writer(self) -> LogWriter:
        """Fence every earlier writer. Raises `LogError` if an output or `orders` is missing."""

    async def trim(self, topic: Output, before: int) -> None: ...

    async def show_progress(self, offsets: Mapping[Partition, int]) -> None:
        """Tell lag tools how far the inputs have been read. Nothing reads this back."""
