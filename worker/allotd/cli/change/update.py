"""`allotd update`"""

from collections import Counter

import click

from allotd.answers.questions import AskExplain
from allotd.cli.change.delivery import Answers, open_for_changes
from allotd.cli.change.finding import find_ids
from allotd.cli.common.durations import TimeLimit
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.live_questions import LiveQuestions
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import count, say, show, warn
from allotd.client.asking import NoAnswerError
from allotd.connection import CannotRunError, Connection
from allotd.messages import limits, wire
from allotd.messages.arrays import read_indexes

_MOST_REASONS = 5


@click.command("update")
@click.argument("id")
@click.option(
    "--priority",
    type=click.IntRange(-limits.PRIORITY, limits.PRIORITY),
    metavar="N",
    help="Higher goes first, inside its group.",
)
@click.option("--time-limit", type=TimeLimit(), help="The new limit, such as 4h, from when each attempt began.")
@connection_options()
def command(id: str, priority: int | None, time_limit: float | None, connection: Connection) -> None:
    """Change a task, a job or an array that waits or runs, and print its id once the change is in force.

    The exit status is 1 if the work is unknown or has ended, or if the worker refuses any of the change.
    """
    if priority is None and time_limit is None:
        raise CouldNotRun("give --priority, --time-limit or both")
    if time_limit is not None and not 0 < time_limit <= limits.SECONDS:
        raise CouldNotRun(f"--time-limit must be above 0, and at most {limits.SECONDS:,} s")
    if not run_async(_update(connection, id, priority, time_limit)):
        raise click.exceptions.Exit(1)
    show([id])


async def _update(connection: Connection, id: str, priority: int | None, time_limit: float | None) -> bool:
    """Whether all went as asked."""
    async with open_for_changes(connection) as (answers, questions):
        try:
            known = (await find_ids(answers, questions, [id])).get(id)
            if known is None or known.ended:
                say(f"{id} has already ended" if known else f"the pool has no task, job or array {id!r}")
                return False
            members = await _live_tasks(questions, id) if known.kind == "array" else None
        except NoAnswerError as error:
            raise CannotRunError(f"nothing was changed: {error}") from None
        if members is not None:
            return await _update_array(answers, id, [wire.TaskUpdate(each, priority, time_limit) for each in members])
        form = wire.JobUpdate if known.kind == "job" else wire.TaskUpdate
        rejections = await answers.exchange([form(id, priority, time_limit)])
        for rejection in rejections.values():
            say(f"{id} was not changed: {rejection.reason}: {rejection.message}")
        return not rejections


async def _live_tasks(questions: LiveQuestions, id: str) -> list[str]:
    """Of an array, the running ones first."""
    found = (await questions.ask(AskExplain(id))).found.work
    if found is None or found.array is None:
        return []
    if found.array.to_come:
        warn(f"{count(found.array.to_come, 'task')} of {id} had not arrived, and will come as submitted")
    live = (tasks for state, tasks in found.array.tasks.items() if state in ("running", "waiting"))
    return [f"{id}/{index}" for tasks in live for index in read_indexes(tasks.indexes)]


async def _update_array(answers: Answers, id: str, updates: list[wire.TaskUpdate]) -> bool:
    """Each task is judged by itself, and one that has ended meanwhile needs no change."""
    rejections = (await answers.exchange(updates)).values()
    changed = len(updates) - len(rejections)
    refused = Counter(f"{each.reason}: {each.message}" for each in rejections if each.reason != "UNKNOWN_ID")
    say(f"changed {count(changed, 'task')} of {id}")
    for why, tasks in refused.most_common(_MOST_REASONS):
        say(f"could not change {count(tasks, 'task')}: {why}")
    return changed > 0 and not refused
