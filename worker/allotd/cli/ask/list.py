"""`allotd list`"""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, get_args

import click

from allotd.cli.common.options import GROUP
from allotd.cli.common.printing import amounts, count, say, show, show_json, span, table, warn
from allotd.cli.common.progress import Progress
from allotd.cli.common.subject import Subject, subject_options
from allotd.messages.codes import WaitReason

if TYPE_CHECKING:
    from allotd.answers.listing import ListedTask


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
    from allotd.analysis.listing import list_stopping, list_tasks
    from allotd.answers.listing import Selection

    selection = Selection(**wanted)
    with Progress() as progress:
        loaded = subject.load(progress)
        progress("listing")
        tasks = list_tasks(loaded.finder, selection)
    stopping = list_stopping(loaded.finder.pool, selection, loaded.now)
    if selection.host is not None and selection.host not in loaded.finder.pool.hosts.by_id:
        warn(f"{subject.name} has no host {selection.host!r}")
    loaded.warn_of_unread("list")
    if as_json:
        show_json({"now": loaded.now, "work": tasks, "stopping": stopping})
        return
    if tasks:
        show(_lines(tasks, loaded.now))
    if stopping:
        rows = [(stop.id, stop.group, stop.host, span(stop.until - loaded.now)) for stop in stopping]
        show([*([""] if tasks else []), *table(("stopping", "group", "host", "grace left"), rows, "<<<>")])
    running = sum(task.state == "running" for task in tasks)
    totals = f"{count(running, 'task')} running, {len(tasks) - running:,} waiting"
    say(f"{totals}, {len(stopping):,} stopping" if stopping else totals)


def _state(task: "ListedTask") -> str:
    if task.begins_after:
        return "not begun"
    return "overdue" if task.overdue else task.state


def _lines(tasks: list["ListedTask"], now: float) -> Iterator[str]:
    asks = functools.cache(lambda resources: amounts(dict(resources)))
    age = functools.cache(lambda since: span(now - since))
    rows = (
        (task.id, task.group, _state(task), age(task.since), task.host or task.reason, asks((*task.resources.items(),)))
        for task in tasks
    )
    return table(("id", "group", "state", "for", "host or reason", "asks for"), rows, "<<<><<")
