"""`allotd plan`"""

from collections import Counter
from collections.abc import Iterator

import click

from allotd.answers.plan import Fate, Plan
from allotd.answers.questions import AskPlan
from allotd.cli.common.files import INPUT_FILE, CouldNotRun, source_name
from allotd.cli.common.printing import count, left_out, say, show, show_json, table, warn
from allotd.cli.common.sendable import fault_of
from allotd.cli.common.subject import Subject, subject_options
from allotd.cli.common.workloads import open_workload
from allotd.messages.decode import Decoder

_SHOWN = 20  # of each kind of outcome
_VERBS = {"running": "start", "waiting": "wait", "failed": "fail", "released": "end"}


@click.command("plan")
@click.argument("file", type=INPUT_FILE)
@subject_options
def command(file: str, subject: Subject, as_json: bool) -> None:
    """Say what would happen if the messages of FILE (- for standard input) were sent now. Nothing is sent.

    The exit status is 1 if a message would be rejected.
    """
    if file == subject.file == "-":
        raise CouldNotRun("the messages and the workload cannot both come from standard input")
    messages, faults = _read(file)
    if faults:
        for line, fault in list(faults.items())[:_SHOWN]:
            say(f"{source_name(file)}:{line}: {fault}")
        say(f"allotd send would send nothing: {count(len(faults), 'wrong line')}")
        if as_json:
            show_json(Plan(faults))
        raise click.exceptions.Exit(1)
    answer = subject.ask(AskPlan(source_name(file), messages))
    planned = answer.found
    if unread := sum((answer.lag or {}).values()):
        warn(f"this plan leaves out {count(unread, 'message')} that the worker has yet to read")
    if as_json:
        show_json(planned)
    else:
        show(_words(planned, len(messages)))
    if planned.rejected:
        raise click.exceptions.Exit(1)


def _read(file: str) -> tuple[list[tuple[int, str]], dict[int, str]]:
    """The messages with their lines' numbers, and by line what `send` would refuse."""
    decoder = Decoder()
    messages: list[tuple[int, str]] = []
    faults: dict[int, str] = {}
    with open_workload(file) as lines:
        for line in lines:
            if fault := fault_of(line, decoder):
                faults[line.number] = fault
            elif line.tenant is not None:
                faults[line.number] = "a plan takes no `tenant` on a line: give --tenant"
            else:
                messages.append((line.number, line.value.decode()))
    return messages, faults


def _words(plan: Plan, messages: int) -> Iterator[str]:
    by_verb: dict[str, list[Fate]] = {verb: [] for verb in ("start", "move", "wait", "fail", "end")}
    for fate in plan.work:
        by_verb["move" if fate.evicted and fate.state == "running" else _VERBS[fate.state]].append(fate)
    totals = Counter({f"would {verb}": len(fates) for verb, fates in by_verb.items()})
    totals["would be evicted"] = sum(bool(fate.evicted) and fate.state != "running" for fate in plan.work)
    summary = ", ".join(f"{number:,} {what}" for what, number in totals.items() if number)
    accepted = f"{messages - len(plan.rejected):,} of {count(messages, 'message')} would be accepted"
    yield f"{accepted}; {summary or 'no task or job would be affected'}"
    rejections = [(f"line {one.source.line}", f"is rejected: {one.reason}: {one.message}") for one in plan.rejected]
    for rows in (rejections, *([(fate.id, _outcome(fate)) for fate in fates] for fates in by_verb.values())):
        if rows:
            yield from ("", *table((), rows[:_SHOWN], "<<"))
        yield from left_out(rows, _SHOWN)
    if plan.staying:
        staying = [(id, plan.staying[id]) for id in plan.why_staying][:_SHOWN]
        rows = [(id, f"stays on {host}: {plan.why_staying[id]}") for id, host in staying]
        yield from ("", f"{count(len(plan.staying), 'task')} would not move yet", *table((), rows, "<<"))
        yield from left_out(plan.staying, _SHOWN)


def _outcome(fate: Fate) -> str:
    words = f"starts on {fate.host}" if fate.state == "running" else f"{_VERBS[fate.state]}s"
    words = ": ".join(filter(None, (words, fate.reason, fate.message)))
    if not (evicted := fate.evicted):
        return words
    return f"leaves {evicted.host} ({evicted.reason}{f' by {evicted.by}' if evicted.by else ''}) and {words}"
