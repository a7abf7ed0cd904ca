"""Sending an array, and saying how it has ended.

The first task goes alone, so that a mistake is rejected once and not for every task. The rest follow even if the first
was there already: the worker passes over those that it has, which completes an array whose sending was interrupted.
"""

import shlex
from collections import Counter, defaultdict
from typing import NamedTuple

import click
from msgspec import structs

from allotd.cli.common.console import Console
from allotd.cli.common.printing import count, some_indexes
from allotd.connection import Connection
from allotd.messages import limits, wire
from allotd.messages.arrays import array_of, index_of, read_indexes, write_indexes
from allotd.messages.checks import printable
from allotd.messages.events import ArrayEnded

_MOST_CAUSES = 10


class ArraySubmit(NamedTuple):
    id: str
    first: wire.TaskSubmit
    rest: list[wire.TaskSubmit]


def as_array(task: wire.TaskSubmit, text: str, at_once: int | None) -> ArraySubmit:
    """A copy of the task for each index of --array, whose text may end with a cap such as %10."""
    ranges, percent, cap = text.partition("%")
    if percent and not (cap.isascii() and cap.isdigit() and len(cap) < 10 and int(cap) > 0):
        raise click.BadParameter("% must be followed by how many run at once, as in 0-199%10", param_hint="--array")
    if percent and at_once not in (None, int(cap)):
        raise click.UsageError("give the cap after % or with --at-once, not both")
    try:
        indexes = read_indexes(ranges)
    except ValueError as error:
        raise click.BadParameter(printable(str(error)), param_hint="--array") from None
    array = wire.Array(len(indexes), int(cap) if percent else at_once)
    if len(f"{task.id}/{indexes[-1]}".encode()) > limits.ID_BYTES:
        raise click.UsageError(f"--id is too long: with an index, an id may have {limits.ID_BYTES} bytes")
    first, *rest = (structs.replace(task, id=f"{task.id}/{index}", array=array) for index in indexes)
    return ArraySubmit(task.id, first, rest)


async def send_the_rest(connection: Connection, array: ArraySubmit) -> int:
    """Returns how many of them were new to the pool."""
    if not array.rest:
        return 0
    # Here, so that submitting one task need not load them.
    from allotd.cli.change.delivery import open_answers
    from allotd.runtime.kafka.log import open_log

    async with open_log(connection) as log, open_answers(connection, log) as answers:
        rejections = (await answers.exchange(array.rest)).values()
    refused = [rejection for rejection in rejections if not rejection.same]
    if not refused:
        return len(array.rest) - len(rejections)
    reason, _ = Counter(rejection.reason for rejection in refused).most_common(1)[0]
    example = next(rejection for rejection in refused if rejection.reason == reason)
    words = f"{count(len(refused), 'task')} of {array.id} could not be submitted, such as {example.id}: "
    words += f"{reason}: {example.message}"
    if reason == "QUEUE_FULL":
        words += f". The others stay in the pool. {how_to_go_on(array.id)}"
    else:
        words += f". `allotd explain {shlex.quote(array.id)}` shows what the pool has of it"
    raise click.ClickException(printable(words))


def how_to_go_on(id: str) -> str:
    quoted = shlex.quote(id)
    return f"The same command with --id {quoted} sends what is missing, and `allotd cancel {quoted}` ends the array"


async def report_array(connection: Connection, ending: ArrayEnded, console: Console) -> int:
    """Says which tasks did not succeed and why. Returns the highest of their exit statuses, or else 1."""
    from allotd.cli.common.ended import read_ended_tasks

    if ending.reason == "FINISHED":
        return 0
    tally = {"finished": ending.finished, "failed": ending.failed, "cancelled": ending.cancelled}
    in_words = ", ".join(f"{tasks:,} {state}" for state, tasks in tally.items() if tasks)
    console.note(f"{ending.id} {'failed' if ending.reason == 'FAILED' else 'was cancelled'}: of its tasks, {in_words}")
    if not ending.failed:
        return 1

    listing = await read_ended_tasks(connection, ending.id, "failed")
    failed = [task for task in listing.work if array_of(task.id) == ending.id]
    by_cause = defaultdict[str, list[int]](list)
    for task in failed:
        cause = (task.cause or "").replace(task.id, "the task")
        by_cause[cause if task.reason == "FAILED" else f"{task.reason}: {cause}"].append(index_of(task.id))
    commonest = sorted(by_cause.items(), key=lambda pair: (-len(pair[1]), pair[0]))
    for cause, indexes in commonest[:_MOST_CAUSES]:
        console.note(f"  {count(len(indexes), 'task')} ({some_indexes(write_indexes(indexes))}): {cause}")
    quoted = shlex.quote(ending.id)
    console.note(f"`allotd list --state failed {quoted}` lists them, and `allotd rerun {quoted} --failed` repeats them")
    return max((task.exit for task in failed if task.exit and 0 < task.exit < 256), default=1)
