"""`allotd cancel`"""

import asyncio
from collections import Counter

import click

from allotd.answers.listing import Known, Submission
from allotd.answers.questions import AskIds, AskSubmissions
from allotd.cli.change.delivery import Answers, open_for_changes
from allotd.cli.change.finding import find_ids
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.live_questions import LiveQuestions
from allotd.cli.common.options import GROUP, connection_options, run_async
from allotd.cli.common.printing import count, say, show, some
from allotd.client.asking import NoAnswerError
from allotd.connection import CannotRunError, Connection
from allotd.messages import wire
from allotd.messages.arrays import array_of

_AT_ONCE = 100_000  # of a group's work; an answer has a limit on its size
_POLL_SECONDS = 0.1
_MOST_POLLS = 200  # an array with no size begins again with the next task that is sent


@click.command("cancel")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--group", type=GROUP, help="Cancel all the work of this group and its subgroups.")
@click.option("--waiting", is_flag=True, help="With --group: leave alone the work that runs.")
@click.option("--dry-run", is_flag=True, help="Only print the ids of what would be cancelled.")
@connection_options()
def command(ids: tuple[str, ...], group: str | None, waiting: bool, dry_run: bool, connection: Connection) -> None:
    """Cancel tasks, jobs and arrays, whether they wait or run, and print their ids once the worker has done it.

    The exit status is 1 if an ID is unknown or has already ended; the others are still cancelled.
    """
    if bool(ids) == (group is not None):
        raise CouldNotRun("give either the ids to cancel, or --group")
    if waiting and group is None:
        raise CouldNotRun("--waiting needs --group")
    if not run_async(_cancel(connection, [*dict.fromkeys(ids)], group, waiting, dry_run)):
        raise click.exceptions.Exit(1)


async def _cancel(connection: Connection, named: list[str], group: str | None, waiting: bool, dry_run: bool) -> bool:
    """Whether all went as asked."""
    async with open_for_changes(connection) as (answers, questions):
        try:
            known = await find_ids(answers, questions, named)
        except NoAnswerError as error:
            raise CannotRunError(f"nothing was cancelled: {error}") from None
        if group is not None:
            return await _cancel_group(answers, questions, group, waiting, dry_run)
        work = _live_among(known, named)
        if dry_run:
            _list(work)
            return len(work) == len(named)
        done, _ = await _end(answers, work, may_have_ended=False)
        await _until_ended(questions, done)
        say(f"cancelled {_counted(done)}")
        return len(done) == len(named)


async def _cancel_group(answers: Answers, questions: LiveQuestions, group: str, waiting: bool, dry_run: bool) -> bool:
    question = AskSubmissions(group, waiting, None if dry_run else _AT_ONCE)
    found = (await questions.ask(question)).found
    if not found.work:
        say(f"the group {group!r} has no work that waits{'' if waiting else ' or runs'}")
    if dry_run:
        _list(found.work)
        return True
    done, was_refused = await _end(answers, found.work, may_have_ended=True)
    while found.more and not was_refused:
        found = (await questions.ask(question)).found
        more, was_refused = await _end(answers, found.work, may_have_ended=True)
        done += more
    say(f"cancelled {_counted(done)}")
    return not was_refused


async def _end(answers: Answers, work: list[Submission], *, may_have_ended: bool) -> tuple[list[Submission], bool]:
    """Returns the work that was cancelled, and whether any was refused."""
    messages = [wire.JobCancel(one.id) if one.kind == "job" else wire.TaskCancel(one.id) for one in work]
    rejections = await answers.exchange(messages)
    done = [one for index, one in enumerate(work) if index not in rejections]
    show(one.id for one in done)
    refused = {index: why for index, why in rejections.items() if not (may_have_ended and why.reason == "UNKNOWN_ID")}
    for index, rejection in refused.items():
        say(f"{work[index].id} was not cancelled: {rejection.reason}: {rejection.message}")
    return done, bool(refused)


def _list(work: list[Submission]) -> None:
    show(one.id for one in work)
    say(f"would cancel {_counted(work)}")


def _counted(work: list[Submission]) -> str:
    kinds = Counter(one.kind for one in work)
    return " and ".join(count(kinds[kind], kind) for kind in sorted(kinds, reverse=True)) or "nothing"


async def _until_ended(questions: LiveQuestions, work: list[Submission]) -> None:
    """The worker takes several rounds to cancel a large array."""
    arrays = [one.id for one in work if one.kind == "array"]
    for _ in range(_MOST_POLLS):
        if not arrays or all(known.ended for known in (await questions.ask(AskIds(arrays))).found.values()):
            return
        await asyncio.sleep(_POLL_SECONDS)


def _live_among(known: dict[str, Known], named: list[str]) -> list[Submission]:
    """An unknown id is not sent: the worker would bar it, so a typing slip would cost somebody else that id."""
    if unknown := [repr(id) for id in named if id not in known]:
        say(f"the pool has no task or job {some(unknown)}")
    if ended := [id for id in named if id in known and known[id].ended]:
        say(f"{some(ended)} had already ended")
    live = [id for id in named if id in known and not known[id].ended]
    # A job or an array ends with its last task, so its own cancel goes last.
    live.sort(key=lambda id: known[id].job not in known and array_of(id) not in known)
    return [Submission(id, known[id].kind or "task") for id in live]
