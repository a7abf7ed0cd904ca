"""Tells whoever has submitted work if waiting will not let it start.

The work's first event comes with its acceptance, and for a task that runs or waits its turn nothing more is needed.
Only otherwise is the worker asked.
"""

import asyncio
import contextlib
import shlex

from allotd.cli.common.console import Console
from allotd.connection import CannotRunError, Connection
from allotd.messages.events import AnyEvent, JobPending, TaskPending

_PATIENCE_SECONDS = 1.5
# One task gets these reasons only if it is within its quota, and some host could take it.
_PASSING = ("QUOTA_EXCEEDED", "INSUFFICIENT_RESOURCES", "HELD_FOR_OTHERS")
LACKS_A_HOST = ("NO_MATCHING_HOST", "NO_HOST_LARGE_ENOUGH")  # these last, unless the pool can rent one
_LASTING = ("NO_QUOTA", "QUOTA_TOO_SMALL", *LACKS_A_HOST)


async def tell_if_hopeless(connection: Connection, event: AnyEvent, console: Console, id: str | None = None) -> bool:
    """`event` is the latest about the work, or about a part of the work `id`. Returns whether it has said anything."""
    if not isinstance(event, TaskPending | JobPending):
        return False
    if isinstance(event, TaskPending) and event.reason in _PASSING:
        return False
    cause = event.message if event.reason in _LASTING else None  # in case the worker does not say more
    with contextlib.suppress(CannotRunError, TimeoutError):
        cause = await _lasting_cause(connection, event.id)
    if cause is None:
        return False
    id = id or event.id
    console.note(
        f"{id} is waiting: {event.reason}: {cause}. Waiting alone will not let it start; "
        f"`allotd cancel {shlex.quote(id)}` withdraws it"
    )
    return True


async def _lasting_cause(connection: Connection, id: str) -> str | None:
    from allotd.answers.questions import AskLasting
    from allotd.client.asking import Asker

    async with asyncio.timeout(_PATIENCE_SECONDS), Asker(connection) as asker:
        lasting = (await asker.ask(AskLasting(id))).found
    if lasting is None:
        return None
    remedy = lasting.remedy
    advice = f"if so, give --group {shlex.quote(remedy.group)}" if remedy.group else remedy.message
    return f"{lasting.cause} ({advice})"
