"""Between a tenant's topics and the pool's: what tenant `ml` calls `build-1`, the pool calls `ml:build-1`.

Ids are changed only here, on the way in and on the way out. Whose work it is is recorded, and never read from its id.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from allotd.messages.commands import Command, Match, Question, Rejection, Request, SubmitJob, SubmitTask, Terms
from allotd.messages.events import (
    Event,
    HostTasks,
    HostUnwanted,
    HostWanted,
    JobFailed,
    JobPending,
    MessageApplied,
    MessageRejected,
    TaskAssigned,
    TaskEvicted,
    TaskFailed,
    TaskPending,
    TaskReleased,
)

# A host that has this label gets no tenant's task that has a `meta`, which is where commands are. The pool gives it to
# each host whose executor has not said that it keeps tenants apart.
TENANTS_LABEL = "allotd.tenants"
TENANTS_REFUSED = "refused"

_KEPT_APART = Match(TENANTS_LABEL, none_of=(TENANTS_REFUSED,))
_WITH_A_MESSAGE = frozenset((TaskPending, JobPending, TaskFailed, JobFailed, MessageRejected))


def pool_id(tenant: str | None, id: str) -> str:
    return id if tenant is None else f"{tenant}:{id}"


def own_id(tenant: str | None, id: str) -> str:
    """What a tenant calls the work of its own that has this id in the pool."""
    return id if tenant is None else id[len(tenant) + 1 :]


def prefix_of(id: str) -> str | None:
    """The tenant whose ids have this one's form, if there is such a tenant."""
    prefix, colon, _ = id.partition(":")
    return prefix if colon else None


def work_id(event: Event) -> str | None:
    """The id of the task or job that an event is about."""
    if type(event) in (MessageApplied, HostTasks, HostWanted, HostUnwanted):
        return None
    if type(event) is MessageRejected:
        is_about_work = event.of_task or not (event.source.topic or "").endswith((".hosts", ".quotas"))
        return event.id if is_about_work else None
    id: str | None = getattr(event, "id", None)
    return id


# On the way in


def give_pool_ids(tenant: str, decoded: Iterable[Command | Rejection]) -> None:
    """Changes commands that were just decoded from a tenant's topic, and marks the submissions as its own."""
    prefix = pool_id(tenant, "")
    sent_terms = pools_terms = None  # of the last submission, which the next mostly shares
    command: Any
    for command in decoded:
        kind = type(command)
        if kind is SubmitTask or kind is SubmitJob:
            if command.terms is not sent_terms:
                sent_terms = command.terms
                convert = _with_pool_ids if sent_terms.dependencies else _shared_terms
                pools_terms = convert(sent_terms, tenant)
            command.terms = pools_terms
            if kind is SubmitJob:
                command.parts = tuple(
                    replace(p, request=_kept_apart(p.request)) if p.meta else p for p in command.parts
                )
            elif command.meta:
                command.request = _kept_apart(command.request)
        elif kind is Question or command.id is None:
            continue
        command.id = prefix + command.id


def _with_pool_ids(terms: Terms, tenant: str) -> Terms:
    after = tuple(pool_id(tenant, id) for id in terms.after)
    after_any = tuple(pool_id(tenant, id) for id in terms.after_any)
    return replace(terms, after=after, after_any=after_any, tenant=tenant)


_shared_terms = lru_cache(maxsize=16_384)(_with_pool_ids)


@lru_cache(maxsize=16_384)
def _kept_apart(request: Request) -> Request:
    """The same request, only for hosts that do not refuse tenants."""
    others = [match for match in request.require if match.label != TENANTS_LABEL]
    return replace(request, require=tuple(sorted([*others, _KEPT_APART], key=lambda match: match.label)))


# On the way out


def as_tenant_sees(events: Iterable[Event]) -> list[Event]:
    """A copy of each of these events, which all have a `tenant`, with its own ids and nothing of anybody else's."""
    copies: list[Event] = []
    event: Any
    for event in events:
        kind = type(event)
        if kind is TaskReleased or (kind is TaskAssigned and event.job is None):  # most events, so the short way
            copy = event.__copy__()
            copy.id = event.id[len(event.tenant) + 1 :]
            copy.tenant = None
            copies.append(copy)
        else:
            copies.append(_as_seen_by(event.tenant, event))
    return copies


def _as_seen_by(tenant: str, event: Event) -> Event:
    copy: Any = replace(event, tenant=None)
    kind = type(event)
    if kind is not MessageApplied and copy.id is not None:
        copy.id = own_id(tenant, copy.id)
    if (kind is TaskAssigned or kind is TaskPending) and copy.job is not None:
        copy.job = own_id(tenant, copy.job)
    if kind is TaskEvicted:
        copy.by = own_id(tenant, copy.by) if copy.by_tenant == tenant else None
        copy.by_tenant = None
    if kind in _WITH_A_MESSAGE:
        copy.message = message_for(tenant, copy.message)
    seen: Event = copy
    return seen


def message_for(tenant: str, message: str) -> str:
    """An event's words with the tenant's own ids. They never name other groups or their work."""
    prefix = pool_id(tenant, "")
    if prefix not in message:
        return message
    return re.sub(rf"(^|\s['\"]?){prefix}", r"\1", message)
