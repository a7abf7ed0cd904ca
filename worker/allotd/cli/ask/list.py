"""`allotd list`"""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

import click

from allotd.answers.ended import EndedState, Wanted
from allotd.answers.listing import ListedTask
from allotd.answers.questions import AskList
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import GROUP
from allotd.cli.common.printing import (
    amounts,
    count,
    endpoints,
    moment,
    say,
    show,
    show_json,
    span,
    table,
    table_of_columns,
    warn,
)
from allotd.cli.common.subject import Subject, subject_options, warn_of_unread
from allotd.cli.common.times import Time
from allotd.messages.codes import FailReason, ReleaseReason, WaitReason

_LIVE_STATES = ("waiting", "running", "stopping")
_ENDED_STATES = (*get_args(EndedState), "ended")
_FINAL_REASONS = [reason for kind in (*get_args(FailReason), ReleaseReason) for reason in get_args(kind)]


@click.command("list")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--group", type=GROUP, help="Only this group and its subgroups.")
@click.option("--state", type=click.Choice((*_LIVE_STATES, *_ENDED_STATES), case_sensitive=False))
@click.option("--since", type=Time(), help='Only what has ended since then: a date and time, or such as "1h ago".')
@click.option("--find", metavar="TEXT", help="Only work with this in its id or, if it has ended, its cause or command.")
@click.option("--host", metavar="ID", help="Only what runs or is stopping on this host, or ran there.")
@click.option(
    "--reason",
    type=click.Choice(_FINAL_REASONS, case_sensitive=False),
    metavar="REASON",
    help="Only what waits or ended for this reason, such as QUOTA_EXCEEDED or TIME_LIMIT.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print ended work as CSV, with a row for each attempt.")
@subject_options
def command(subject: Subject, as_json: bool, as_csv: bool, since: float | None, **wanted: Any) -> None:
    """List the tasks that wait or run, each with its host or with the reason why it waits.

    Attempts that were told to stop, and may not have gone, follow them. With a --state of finished, failed, cancelled
    or ended, list the work that has ended instead, with its exit status, its cause and what it used.
    With IDs, list only those tasks, and the tasks of those jobs and arrays.
    """
    wanted["ids"] = frozenset(wanted["ids"])
    if as_csv and as_json:
        raise CouldNotRun("give --csv or --json, not both")
    only_ended_work_has_reason = wanted["reason"] not in (None, *get_args(WaitReason))
    is_about_ended_work = as_csv or since is not None or only_ended_work_has_reason
    if is_about_ended_work and wanted["state"] in _LIVE_STATES:
        flag = "--csv" if as_csv else "--since" if since is not None else f"--reason {wanted['reason']}"
        raise CouldNotRun(f"{flag} is for work that has ended, and not for --state {wanted['state']}")
    if is_about_ended_work or wanted["state"] in _ENDED_STATES:
        wanted["state"] = wanted["state"] or "ended"
        _list_ended(subject, Wanted(since=since, **wanted), as_json, as_csv)
    else:
        _list_live(subject, AskList(**wanted), as_json)


def _list_ended(subject: Subject, wanted: Wanted, as_json: bool, as_csv: bool) -> None:
    from allotd.cli.ask.ended_text import ended_lines, show_ended_csv
    from allotd.cli.common.ended import ended_work

    listing = ended_work(subject, wanted)
    if not listing.complete:
        when = "until now" if listing.kept_from is None else f"before {moment(listing.kept_from)}"
        warn(f"the events {when} are no longer kept, so this list lacks the work and the attempts that they told of")
    if as_json:
        show_json(listing)
    elif as_csv:
        show_ended_csv(listing.work)
    else:
        if listing.work:
            show(ended_lines(listing.work))
        states = Counter(work.state for work in listing.work if work.kind == "task")
        jobs = len(listing.work) - states.total()
        ended = count(states.total(), "task") + (f" and {count(jobs, 'job')}" if jobs else "")
        by_state = ", ".join(f"{tasks:,} {state}" for state, tasks in sorted(states.items()))
        say(f"{ended} ended" + (f"; of the tasks, {by_state}" if by_state else ""))


def _list_live(subject: Subject, question: AskList, as_json: bool) -> None:
    answer = subject.ask(question)
    if answer.found.more and subject.has_longer_lists_here:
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
    columns: list[list[object]] = [
        ["id", *(task.id for task in tasks)],
        ["group", *(task.group for task in tasks)],
        ["state", *map(_state, tasks)],
        ["for", *(age(task.since) for task in tasks)],
        ["host or reason", *(task.host or task.reason for task in tasks)],
        ["asks for", *(asks((*task.resources.items(),)) for task in tasks)],
    ]
    if any(task.ports for task in tasks):
        addresses = (endpoints(task.address or task.host, task.ports) if task.host else "" for task in tasks)
        columns.append(["address", *addresses])
    return table_of_columns(columns, "<<<><<<")
