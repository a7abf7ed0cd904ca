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
    from allotd.analysis.listing import ListedTask


@click.command("list")
@click.option("--group", type=GROUP, help="Only this group and its subgroups.")
@click.option("--state", type=click.Choice(("waiting", "running"), case_sensitive=False))
@click.option("--host", metavar="ID", help="Only what runs on this host.")
@click.option(
    "--reason",
    type=click.Choice(get_args(WaitReason), case_sensitive=False),
    metavar="REASON",
    help="Only what waits for this reason, such as QUOTA_EXCEEDED.",
)
@subject_options
def command(subject: Subject, as_json: bool, **wanted: Any) -> None:
    """List the tasks that wait or run, each with its host or with the reason why it waits."""
    from allotd.analysis.listing import Selection, list_tasks

    selection = Selection(**wanted)
    with Progress() as progress:
        loaded = subject.load(progress)
        progress("listing")
        tasks = list_tasks(loaded.finder, selection)
    if selection.host is not None and selection.host not in loaded.finder.pool.hosts.by_id:
        warn(f"{subject.name} has no host {selection.host!r}")
    loaded.warn_of_unread("list")
    if as_json:
        show_json({"now": loaded.now, "work": tasks})
        return
    if tasks:
        show(_lines(tasks, loaded.now))
    running = sum(task.state == "running" for task in tasks)
    say(f"{count(running, 'task')} running, {len(tasks) - running:,} waiting")


def _lines(tasks: list["ListedTask"], now: float) -> Iterator[str]:
    asks = functools.cache(lambda resources: amounts(dict(resources)))
    age = functools.cache(lambda since: span(now - since))
    rows = (
        (task.id, task.group, task.state, age(task.since), task.host or task.reason, asks((*task.resources.items(),)))
        for task in tasks
    )
    return table(("id", "group", "state", "for", "host or reason", "asks for"), rows, "<<<><<")
