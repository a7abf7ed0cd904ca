"""`allotd list`"""

import functools
from collections.abc import Iterator
from typing import Any, get_args

import click

from allotd.answers.listing import ListedTask
from allotd.answers.questions import AskList
from allotd.cli.common.options import GROUP
from allotd.cli.common.printing import amounts, count, say, show, show_json, span, table, warn
from allotd.cli.common.subject import Subject, subject_options, warn_of_unread
from allotd.messages.codes import WaitReason


@click.command("list")
@click.option("--group", type=GROUP, help="Only this group and its subgroups.")
@click.option("--state", type=click.Choice(("waiting", "running", "stopping"), case_sensitive=False))
@click.option("--host", metavar="ID", help="Only what runs or is stopping on this host.")
@click.option(
    "--reason",
    type=click.Choice(get_args(WaitReason), case_sensitive=False),
    metavar="REASON",
    help="Only what waits for this reason, such as QUOTA_EXCEEDED.",
)
@subject_options
def command(subject: Subject, as_json: bool, **wanted: Any) -> None:
    """List the tasks that wait or run, each with its host or with the reason why it waits.

    Attempts that were told to stop, and may not have gone, follow them.
    """
    question = AskList(**wanted)
    answer = subject.ask(question)
    if answer.found.more and subject.tenant is None:  # a worker's answers have a limit, and the journal's have none
        answer = subject.ask_here(question)
    listing = answer.found
    tasks = listing.work
    stopping = listing.stopping
    if not listing.host_is_known:
        warn(f"{subject.name} has no host {question.host!r}")
    warn_of_unread(answer, "list")
    if listing.more:
        warn(f"this list was cut short at {count(len(tasks), 'task')}: narrow it with --group, --state or --reason")
    if as_json:
        show_json({"now": answer.now, "work": tasks, "stopping": stopping, "more": listing.more})
        return
    if tasks:
        show(_lines(tasks, answer.now))
    if stopping:
        rows = [(stop.id, stop.group, stop.host, span(stop.until - answer.now)) for stop in stopping]
        show([*([""] if tasks else []), *table(("stopping", "group", "host", "grace left"), rows, "<<<>")])
    running = sum(task.state == "running" for task in tasks)
    totals = f"{count(running, 'task')} running, {len(tasks) - running:,} waiting"
    say(f"{totals}, {len(stopping):,} stopping" if stopping else totals)


def _state(task: ListedTask) -> str:
    if task.begins_after:
        return "not begun"
    return "overdue" if task.overdue else task.state


def _lines(tasks: list[ListedTask], now: float) -> Iterator[str]:
    asks = functools.cache(lambda resources: amounts(dict(resources)))
    age = functools.cache(lambda since: span(now - since))
    rows = (
        (task.id, task.group, _state(task), age(task.since), task.host or task.reason, asks((*task.resources.items(),)))
        for task in tasks
    )
    return table(("id", "group", "state", "for", "host or reason", "asks for"), rows, "<<<><<")
