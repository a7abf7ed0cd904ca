"""From a question's bytes and a worker's status to the bytes of its answer."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from allotd.analysis.arrays import is_array
from allotd.analysis.queries import Source, answer
from allotd.answers import wire
from allotd.answers.questions import (
    Answer,
    AnyQuestion,
    AskExplain,
    AskHostList,
    AskList,
    AskStatus,
    AskSubmissions,
    Question,
    RefusedError,
)
from allotd.answers.status import Leader, TenantTopics
from allotd.engine.plugins import Plugins
from allotd.messages.codes import Topic
from allotd.messages.decode import UNREADABLE
from allotd.messages.tenancy import pool_id
from allotd.runtime.status import Status, time_now
from allotd.state.pool import Pool

Ends = Mapping[tuple[Topic, int], int]  # of the partitions of an asker's inputs

_read_question = msgspec.json.Decoder(AnyQuestion).decode


def source_of(status: Status, plugins: Plugins, pool: Pool) -> Source:
    return Source(pool, plugins, max(time_now(status), pool.time), status.journal, status.engine)


def tenant_topics(status: Status, tenant: str | None = None) -> dict[str, TenantTopics]:
    """Of one tenant, or of all. Only a leader knows any."""
    found = {}
    for id in status.tenants if tenant is None else status.tenants.keys() & {tenant}:
        read = status.tenants[id]
        found[id] = TenantTopics(read.lag, read.lag_seconds, read.stalled_seconds, read.cause if read.trouble else None)
        written = status.tenant_events.get(id)
        if written and written.trouble:
            found[id].events_trouble = written.cause
    return found


def _within_limits(body: bytes) -> Question[Any]:
    try:
        question: Question[Any] = _read_question(body)
    except UNREADABLE as error:
        raise RefusedError("malformed", f"the worker cannot read the question: {str(error)[:200]}") from None
    if isinstance(question, AskList | AskHostList | AskSubmissions):
        return replace(question, most=min(question.most or wire.MOST_ROWS, wire.MOST_ROWS))
    return question


def explains_no_live_work(tenant: str | None, body: bytes, pool: Pool) -> bool:
    """Of work that has ended or never was, there is so little to explain that it needs no copy of the worker."""
    question = _within_limits(body)
    if not isinstance(question, AskExplain):
        return False
    id = pool_id(tenant, question.id)
    return not (pool.is_live(id) or is_array(pool, id))


def packed_answer(
    status: Status,
    plugins: Plugins,
    tenant: str | None,
    body: bytes,
    ends: Ends | None,
    pool: Pool,
    *,
    in_leader: bool = False,
) -> bytes:
    """Raises `RefusedError`; and `in_leader`, `NotQuickError` if it turns out to need a copy of the worker."""
    question = _within_limits(body)
    source = source_of(status, plugins, pool)
    source.holds_up_rounds = in_leader
    if tenant is not None or isinstance(question, AskStatus):  # a walk over all tenants is not quick
        source.tenants = tenant_topics(status, tenant)
    found = Answer(answer(question, source, tenant), source.now)
    journal = status.journal
    if journal and journal.leader:
        barrier = journal.leader
        found.leader = Leader(barrier.worker, barrier.version, barrier.time, journal.heard, "leading")
        found.lag = None if ends is None else journal.unread(ends, tenant)

    packed = wire.pack(found)
    if len(packed) > wire.ANSWER_BYTES:
        raise RefusedError("too_large", f"the answer would have more than {wire.ANSWER_BYTES >> 20} MiB, compressed")
    return packed
