"""From a question, a pool and who asks, to what is found. The worker, the page and the commands all come this way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from msgspec import Raw

from allotd.analysis.asking import as_in_a_round
from allotd.analysis.configuration import configuration
from allotd.analysis.explain import explain
from allotd.analysis.hosts import host_reports, list_hosts
from allotd.analysis.lasting import lasting_obstacle
from allotd.analysis.listing import known_ids, list_work, submissions
from allotd.analysis.obstacles import obstacles
from allotd.analysis.plan import plan
from allotd.analysis.reasons import Reasons
from allotd.analysis.redaction import Redaction
from allotd.analysis.rentals import machines
from allotd.analysis.scope import Scope
from allotd.analysis.status import status
from allotd.analysis.usage import usage
from allotd.analysis.whereabouts import whereabouts
from allotd.answers.ended import command_in
from allotd.answers.explanation import Explained, Lasting
from allotd.answers.questions import (
    AskConfiguration,
    AskExplain,
    AskHostList,
    AskHosts,
    AskIds,
    AskLasting,
    AskList,
    AskMachines,
    AskPlan,
    AskReading,
    AskStatus,
    AskSubmissions,
    AskUsage,
    AskWhereabouts,
    Question,
    RefusedError,
)
from allotd.answers.status import Reading, TenantTopics
from allotd.engine.engine import Engine
from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.journal.summary import JournalSummary
from allotd.state.pool import Pool

Found = TypeVar("Found")


@dataclass
class Source:
    """A pool between two rounds, and what else is known of it."""

    pool: Pool
    plugins: Plugins
    now: float
    journal: JournalSummary | None = None  # of a live pool
    engine: Engine | None = None  # a leader's, which saves finding again why work waits
    tenants: Mapping[str, TenantTopics] = field(default_factory=dict)  # as a leader sees them
    holds_up_rounds: bool = False  # as it does in the leader itself. Much work then raises `NotQuickError`.

    def finder(self) -> Finder:
        return Finder(self.pool, self.plugins)

    def reasons(self) -> Reasons:
        return Reasons(self.finder(), self.engine.lines() if self.engine else None)


def answer(question: Question[Found], source: Source, tenant: str | None = None) -> Found:
    """Raises `RefusedError`. A plan changes the pool, which must then be a copy; no other question does."""
    if tenant is not None and tenant not in source.pool.tenants:
        raise RefusedError("unknown", f"the pool has no tenant {tenant!r}")
    return cast(Found, _find(question, source, Scope(source.pool, tenant)))


def _find(question: Question[Any], source: Source, scope: Scope) -> object:
    pool = source.pool
    match question:
        case AskStatus():
            return status(pool, scope, source.reasons().count(scope), source.tenants, question.most_groups, source.now)
        case AskList():
            return list_work(source.finder(), source.reasons(), scope, question, source.now)
        case AskExplain():
            id = scope.pool_id(question.id)
            explained = _explained(source, scope, id, question.brief)
            task = pool.tasks.get(id)
            if question.with_command and explained.work and task and task.meta:
                explained.command = command_in(Raw(task.meta))
            if question.with_command and explained.work:
                is_array = explained.work.array is not None  # whose timeline has nothing of its tasks
                explained.whereabouts = whereabouts(
                    pool, scope, [id], source.now, with_members=not is_array, if_quick=source.holds_up_rounds
                )
            return explained
        case AskLasting():
            return _lasting(source, scope, scope.pool_id(question.id))
        case AskUsage():
            return usage(pool, scope, question, source.now)
        case AskPlan():
            return plan(source.engine or Engine(pool, source.plugins), scope, question, source.now)
        case AskIds():
            return known_ids(pool, scope, question.ids)
        case AskWhereabouts():
            ids = list(map(scope.pool_id, question.ids))
            return whereabouts(pool, scope, ids, source.now, if_quick=source.holds_up_rounds)
        case AskSubmissions():
            return submissions(pool, scope, question)
        case AskHosts():
            return host_reports(source.finder(), scope, question, source.now)
        case AskHostList():
            return list_hosts(pool, scope, question, source.now)
        case AskConfiguration():
            return configuration(pool, scope)
        case AskMachines():
            return machines(pool, scope)
        case AskReading():
            return _reading(source, scope.tenant)
    raise TypeError(question)


def _explained(source: Source, scope: Scope, id: str, brief: bool) -> Explained:
    pool = source.pool
    found = explain(source.finder(), id, now=source.now, brief=brief) if scope.owns_id(id) else None
    if found is None:
        return Explained(None)
    in_the_way = obstacles(pool, found.waiting) if found.waiting else []
    outcome = pool.ended.outcome(id) if found.state == "ended" else None
    if scope.tenant is None:
        return Explained(found, in_the_way, outcome, None if found.state == "ended" else pool.tenant_of(id))
    redaction = Redaction(pool, scope, found.waiting.id if found.array and found.waiting else id)
    return Explained(redaction.explanation(found), list(map(redaction.obstacle, in_the_way)), outcome)


def _lasting(source: Source, scope: Scope, id: str) -> Lasting | None:
    pool = source.pool
    is_live = id in pool.tasks or id in pool.jobs
    if not (is_live and scope.owns_id(id) and pool.state_of(id) == "waiting"):
        return None
    found = lasting_obstacle(as_in_a_round(source.finder()), pool.work(id))
    return Redaction(pool, scope, id).lasting(found) if found and scope.tenant else found


def _reading(source: Source, tenant: str | None) -> Reading:
    journal = source.journal or JournalSummary()
    cursors = journal.cursors if tenant is None else journal.tenant_cursors.get(tenant, {})
    reading = Reading({})
    for cursor in cursors.values():
        reading.offsets.setdefault(cursor.topic, {})[cursor.partition] = cursor.next
    if tenant is not None and tenant in source.tenants:
        reading.events_trouble = source.tenants[tenant].events_trouble
    return reading
