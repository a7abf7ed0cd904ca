"""`allotd rerun`"""

import re
import shlex
import uuid
from typing import Any

import click
import msgspec
from msgspec import structs

from allotd.answers.listing import Known
from allotd.answers.questions import AskIds
from allotd.cli.change.arrays import ArraySubmit
from allotd.cli.change.building import Work, inherited_traceparent
from allotd.cli.change.launching import launch
from allotd.cli.change.sending import Sendable
from allotd.cli.common.console import Console
from allotd.cli.common.durations import TimeLimit
from allotd.cli.common.ended import read_ended_tasks
from allotd.cli.common.live_questions import open_questions
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import count, say, show, some, warn
from allotd.cli.common.submissions import read_submissions
from allotd.connection import Connection
from allotd.messages import wire
from allotd.messages.arrays import array_of, index_of
from allotd.messages.checks import printable
from allotd.messages.nulls import without_nulls
from allotd.messages.tenancy import own_id, prefix_of
from allotd.messages.work import job_of

_EARLIER_RERUN = re.compile(r"-rerun-[0-9a-f]{8}\Z")
_STEM_BYTES = 200  # of the old id, which leaves room for the rest and for an index
_IDS_IN_A_QUESTION = 1_000


@click.command("rerun")
@click.argument("id")
@click.option("--failed", "only_failed", is_flag=True, help="Only what failed, such as those of an array's tasks.")
@click.option("--wait", is_flag=True, help="Print its output, and exit with its status.")
@click.option("--id", "new_id", metavar="ID", help="The new id. Without one, it is made from the old.")
@click.option("--time-limit", type=TimeLimit(), help="In place of the one that it had.")
@click.option("--after", multiple=True, metavar="ID", help="Work that must finish first, in place of any that did not.")
@connection_options()
def command(
    id: str,
    only_failed: bool,
    wait: bool,
    new_id: str | None,
    time_limit: float | None,
    after: tuple[str, ...],
    connection: Connection,
) -> None:
    """Submit a task, a job or an array that has ended again, as it was first submitted, and print the new id.

    The exit status is 1 if the work is unknown, still live or rejected. With --wait it is as for `allotd submit`, and
    the new id goes to standard error. With --failed it is 0 if nothing has failed.
    """
    old = run_async(_to_run_again(connection, id, only_failed, replaces_after=bool(after)))
    if not old:
        return
    console = Console(raw=False, as_the_command=True)
    is_exact = wait and "stdout" in console.exact
    new_id = new_id or _id_after(id)
    work, twin = (_renewed(old, new_id, time_limit, after, whole_output=whole) for whole in (is_exact, not is_exact))
    if wait:
        console.note(f"running {id} again as {new_id}")
    _, status = launch(connection, work, twin, console, wait=wait)
    if wait:
        raise click.exceptions.Exit(status)
    show([new_id])


async def _to_run_again(connection: Connection, id: str, only_failed: bool, *, replaces_after: bool) -> list[Work]:
    """The old submissions in their order, each with only the dependencies that still matter."""
    known = (await _ask_ids(connection, [id])).get(id)
    is_live = known is not None and not known.ended
    if known and is_live and not (only_failed and known.kind == "array"):
        hint = "; with --failed, those of its tasks that have failed can" if known.kind == "array" else ""
        raise _refusal(f"{id} has not ended, so it cannot run again yet{hint}")

    messages = await read_submissions(connection, id)
    messages = {id: messages[id]} if id in messages else {key: each for key, each in messages.items() if _in(each)}
    if not messages:
        raise _refusal(_why_none(connection, id, known))
    is_array = id not in messages
    if only_failed:
        ids = await _failed(connection, id, is_array, is_live)
        if missing := sorted(ids - messages.keys()):
            raise _refusal(f"Kafka no longer has the submission of {some(missing)}")
        messages = {key: each for key, each in messages.items() if key in ids}
    elif is_array:
        size = next(iter(messages.values()))["array"].get("size")
        if size and len(messages) < size:
            raise _refusal(f"Kafka has the submissions of only {len(messages):,} of the {size:,} tasks of {id}")
    old = [_as_work(message) for message in messages.values()]
    await _drop_past_dependencies(connection, old, replaces_after)
    return old


def _in(message: dict[str, Any]) -> bool:
    """Whether it is a task of an array, and does not merely have such an id."""
    return message.get("array") is not None


def _as_work(message: dict[str, Any]) -> Work:
    value = without_nulls(msgspec.json.encode(message))
    work: Work = msgspec.json.decode(value, type=wire.TaskSubmit | wire.JobSubmit, strict=False)
    return work


def _why_none(connection: Connection, id: str, known: Known | None) -> str:
    if known is None:
        return f"the pool has no task, job or array {id!r}"
    words = f"{connection.topic('tasks')} has no submission of {id}"
    if connection.tenant is None and (tenant := prefix_of(id)):
        return f"{words}. If it is a tenant's, give {shlex.join(['--tenant', tenant, own_id(tenant, id)])}"
    if job := job_of(id):
        return f"{words}. If it is a task of the job {job}, rerun that"
    return f"{words}: Kafka may have deleted it by now"


async def _failed(connection: Connection, id: str, is_array: bool, is_live: bool) -> set[str]:
    """Of the work itself, or of an array's tasks. It says what it leaves out, if that has not finished."""
    listing = await read_ended_tasks(connection, id)
    states = {each.id: each.state for each in listing.work if (array_of(each.id) if is_array else each.id) == id}
    if not listing.complete:
        if not states:
            raise _refusal(f"Kafka no longer has the events that say how {id} ended")
        warn(f"Kafka has deleted its oldest events, so any task of {id} that failed before those is left out")
    failed = {key for key, state in states.items() if state == "failed"}
    cancelled = sum(state == "cancelled" for state in states.values())
    if cancelled and is_array:
        warn(f"--failed leaves out {count(cancelled, 'cancelled task')}")
    if is_live:
        warn(f"{id} has not ended, so more of it may fail")
    if not failed:
        say(f"nothing was submitted: {f'no task of {id} has' if is_array else f'{id} has not'} failed")
    return failed


async def _drop_past_dependencies(connection: Connection, old: list[Work], replaces_after: bool) -> None:
    """Keeps those that are live or run again too. Work does not run again without what it needed, unless asked."""
    again = {work.id for work in old}
    needed = {id for work in old for id in work.after or ()} - again
    others = needed | {id for work in old for id in work.after_any or ()} - again
    if not others:
        return
    known = await _ask_ids(connection, sorted(others))
    unmet = sorted(id for id in needed if id in known and known[id].outcome in ("FAILED", "CANCELLED"))
    if unmet and not replaces_after:
        raise _refusal(
            f"it was to start after {some(unmet)}, which did not finish: rerun that, and give its new id with --after"
        )
    kept = again | {id for id in known if not known[id].ended}
    for work in old:
        work.after = [id for id in work.after or () if id in kept]
        work.after_any = [id for id in work.after_any or () if id in kept]


async def _ask_ids(connection: Connection, ids: list[str]) -> dict[str, Known]:
    known: dict[str, Known] = {}
    async with open_questions(connection) as questions:
        for first in range(0, len(ids), _IDS_IN_A_QUESTION):
            known |= (await questions.ask(AskIds(ids[first : first + _IDS_IN_A_QUESTION]))).found
    return known


def _id_after(id: str) -> str:
    stem = _EARLIER_RERUN.sub("", id).replace("/", "-").encode()[:_STEM_BYTES].decode(errors="ignore")
    return f"{stem}-rerun-{uuid.uuid4().hex[:8]}"


def _renewed(
    old: list[Work], id: str, time_limit: float | None, after: tuple[str, ...], *, whole_output: bool
) -> Sendable:
    """Tasks of an array make a new array, even a single one, so that each keeps its index."""
    first = old[0]
    array = first.array if isinstance(first, wire.TaskSubmit) else None
    new_ids = {work.id: id if array is None else f"{id}/{index_of(work.id)}" for work in old}
    traceparent = inherited_traceparent()

    def renew(work: Work) -> Any:
        new = structs.replace(work, id=new_ids[work.id], time_limit=time_limit or work.time_limit, ack=None)
        new.traceparent = traceparent
        new.after = [*(new_ids.get(each, each) for each in work.after or ()), *after] or None
        new.after_any = [new_ids.get(each, each) for each in work.after_any or ()] or None
        if isinstance(new, wire.JobSubmit):
            new.tasks = [structs.replace(part, meta=_meta(part.meta, whole_output)) for part in new.tasks]
        else:
            new.meta = _meta(new.meta, whole_output)
            new.array = array and wire.Array(len(old), array.at_once)
        return new

    return renew(first) if array is None else ArraySubmit(id, renew(first), [renew(task) for task in old[1:]])


def _meta(meta: msgspec.Raw | None, whole_output: bool) -> Any:
    """An agent keeps all of the output only if it is told to."""
    fields = msgspec.json.decode(meta) if meta and whole_output else None
    is_for_an_agent = isinstance(fields, dict) and ("command" in fields or "image" in fields)
    return fields | {"whole_output": True} if fields and is_for_an_agent else meta


def _refusal(words: str) -> click.ClickException:
    return click.ClickException(printable(words))
