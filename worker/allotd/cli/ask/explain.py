"""`allotd explain`"""

import math

import click
import msgspec

from allotd.answers.ended import EndedWork
from allotd.answers.explanation import Ending, Explained
from allotd.answers.questions import Answer, AskExplain
from allotd.answers.timeline import Moment, Past
from allotd.answers.whereabouts import Whereabouts
from allotd.cli.ask.ended_text import outcome_lines
from allotd.cli.ask.event_timeline import read_past
from allotd.cli.ask.explain_text import explanation_lines
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.live_questions import open_questions
from allotd.cli.common.options import run_async
from allotd.cli.common.printing import say, show, show_json, warn
from allotd.cli.common.subject import Subject, subject_options
from allotd.cli.common.timeline_text import timeline_lines
from allotd.connection import CannotRunError
from allotd.messages.checks import printable


@click.command("explain")
@click.argument("id")
@click.option(
    "--timeline/--no-timeline",
    "whole_past",
    default=None,
    help="Read all of its history, which may take a while, or none. By default, only its main events are read.",
)
@click.option("--estimate", is_flag=True, help="Estimate its start even if that takes the worker several seconds.")
@subject_options
def command(id: str, whole_past: bool | None, estimate: bool, subject: Subject, as_json: bool) -> None:
    """Say why the task or job ID waits, or why it runs where it does, and what has happened to it.

    The exit status is 1 if the pool has no such work.
    """
    is_brief = subject.connection is not None and subject.at is None and not estimate
    answer, past = _look_up(subject, AskExplain(id, with_command=True, brief=is_brief), whole_past)
    found = answer.found.work
    in_the_way = answer.found.in_the_way
    ending = ended = None
    if found and found.state == "ended":
        ended = past.ended
        if not ended and answer.found.outcome and not found.array and whole_past is not False:
            ended = _read_ending(subject, id, answer.found.whereabouts)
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


def _look_up(subject: Subject, question: AskExplain, whole_past: bool | None) -> tuple[Answer[Explained], Past]:
    """An operator's whole timeline comes from the journal, which has more than the events do."""
    id = question.id
    if whole_past is False:
        return subject.ask(question), Past([], None, None)
    if subject.tenant is not None and subject.connection and (whole_past or subject.at is not None):
        answer = subject.ask(question)
        return answer, run_async(_past_in_events(subject, id, None if whole_past else _whereabouts_in(answer)))
    is_for_the_worker = subject.connection and subject.at is None and not whole_past
    if is_for_the_worker and (found := run_async(_ask_worker(subject, question))):
        return found

    from allotd.cli.ask.tracing import trace, trace_tenant_in_file

    return trace(subject, id) if subject.tenant is None else trace_tenant_in_file(subject, id)


async def _ask_worker(subject: Subject, question: AskExplain) -> tuple[Answer[Explained], Past] | None:
    assert subject.connection
    async with open_questions(subject.connection) as questions:
        answer = await questions.ask_worker(question)
    if answer is None:
        return None
    return (answer, await _past_in_events(subject, question.id, _whereabouts_in(answer)))


def _whereabouts_in(answer: Answer[Explained]) -> Whereabouts:
    """An id that the pool lacks has none, though the latest events may have its rejection."""
    return answer.found.whereabouts or Whereabouts([])


async def _past_in_events(subject: Subject, id: str, whereabouts: Whereabouts | None) -> Past:
    assert subject.connection
    try:
        return await read_past(subject.connection, id, whereabouts, math.inf if subject.at is None else subject.at)
    except CannotRunError as error:
        return Past([], None, str(error))


def _read_ending(subject: Subject, id: str, whereabouts: Whereabouts | None) -> EndedWork | None:
    from allotd.cli.common.ended import read_ending

    if subject.connection is None:
        return None
    try:
        return run_async(
            read_ending(subject.connection, id, whereabouts, math.inf if subject.at is None else subject.at)
        )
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
