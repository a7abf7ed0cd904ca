"""`allotd explain`"""

import math

import click
import msgspec

from allotd.answers.ended import EndedWork
from allotd.answers.explanation import Ending, Explained
from allotd.answers.questions import Answer, AskExplain
from allotd.answers.timeline import Moment, Past
from allotd.cli.ask.ended_text import outcome_lines
from allotd.cli.ask.event_timeline import LATEST_EVENTS, read_past
from allotd.cli.ask.explain_text import explanation_lines
from allotd.cli.common.ended import read_ending
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import run_async
from allotd.cli.common.printing import say, show, show_json, warn
from allotd.cli.common.subject import Subject, subject_options
from allotd.cli.common.timeline_text import timeline_lines
from allotd.messages.checks import printable


@click.command("explain")
@click.argument("id")
@click.option(
    "--timeline/--no-timeline",
    "whole_past",
    default=None,
    help="Read all of its history, which may take a while, or none. By default, only the latest events are read.",
)
@subject_options
def command(id: str, whole_past: bool | None, subject: Subject, as_json: bool) -> None:
    """Say why the task or job ID waits, or why it runs where it does, and what has happened to it.

    The exit status is 1 if the pool has no such work.
    """
    answer, past = _look_up(subject, id, whole_past)
    found = answer.found.work
    in_the_way = answer.found.in_the_way
    ending = ended = None
    if found and found.state == "ended":
        ended = past.ended or (_read_ending(subject, id) if answer.found.outcome and whole_past is not False else None)
        ending = _ending(answer.found.outcome, past.ending, ended)
    command = ended.command if ended else answer.found.command
    if as_json:
        known = msgspec.to_builtins(found) if found else {"id": printable(id), "state": None}
        if command is not None:
            known["command"] = command
        if ended:
            known["outcome"] = ended
        if answer.found.tenant:
            known["tenant"] = answer.found.tenant
        show_json(known | {"now": answer.now, "ended": ending, "in_the_way": in_the_way, "timeline": past.moments})
    elif found or past.moments:
        show(explanation_lines(found, ending, in_the_way, answer.now) if found else [f"{id} is not in the pool"])
        if lines := list(outcome_lines(ended, command)):
            show(["", *lines])
        if past.moments:
            show(["", *timeline_lines(id, past.moments, past.earlier)])
        elif past.earlier and whole_past is None and subject.connection:
            show(["", f"  (no timeline: {past.earlier})"])
    if not found:
        hint = "if it ended long ago, ask with --at" if subject.connection else "check the id, and --at"
        if subject.tenant is not None:
            hint = "check the id"
        say(f"{subject.name} has no task or job {id!r}; {hint}")
        raise click.exceptions.Exit(1)


def _look_up(subject: Subject, id: str, whole_past: bool | None) -> tuple[Answer[Explained], Past]:
    """An operator's whole timeline comes from the journal, which has more than the events do."""
    question = AskExplain(id, with_command=True)
    if whole_past is False:
        return subject.ask(question), Past([], None, None)
    if subject.tenant is not None and subject.connection:
        return subject.ask(question), _past_in_events(subject, id, None if whole_past else LATEST_EVENTS)
    answer = None if whole_past else subject.ask_worker(question)
    if answer:
        return answer, _past_in_events(subject, id, LATEST_EVENTS)

    from allotd.cli.ask.tracing import trace, trace_tenant_in_file

    return trace(subject, id) if subject.tenant is None else trace_tenant_in_file(subject, id)


def _past_in_events(subject: Subject, id: str, most_events: int | None) -> Past:
    assert subject.connection
    try:
        return run_async(read_past(subject.connection, id, most_events, math.inf if subject.at is None else subject.at))
    except CouldNotRun as error:
        return Past([], None, error.message)


def _read_ending(subject: Subject, id: str) -> EndedWork | None:
    if subject.connection is None:
        return None
    try:
        return run_async(read_ending(subject.connection, id, math.inf if subject.at is None else subject.at))
    except CouldNotRun as error:
        warn(f"its exit status and its use are left out: {error.message}")
        return None


def _ending(outcome: str | None, last: Moment | None, ended: EndedWork | None) -> Ending:
    if last is None and ended is not None:
        return Ending(outcome, ended.ended, ended.reason if ended.state == "failed" else None)
    if last is None:
        return Ending(outcome)
    if last.what == "released":
        detail = "a resize removed it" if last.reason == "RESIZED" else None
        return Ending(outcome or last.reason, last.time, detail=detail)
    return Ending(last.what.upper(), last.time, last.reason, last.detail)
