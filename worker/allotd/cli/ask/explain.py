"""`allotd explain`"""

from typing import TYPE_CHECKING

import click
import msgspec

from allotd.answers.explanation import Ending
from allotd.cli.ask.explain_text import explanation_lines
from allotd.cli.common.printing import say, show, show_json
from allotd.cli.common.progress import Progress
from allotd.cli.common.subject import Subject, subject_options
from allotd.cli.common.timeline_text import timeline_lines
from allotd.messages.checks import printable

if TYPE_CHECKING:
    from allotd.analysis.timeline import Timeline
    from allotd.state.pool import Pool


@click.command("explain")
@click.argument("id")
@click.option("--timeline/--no-timeline", "with_past", default=True, help="Without it, old history need not be read.")
@subject_options
def command(id: str, with_past: bool, subject: Subject, as_json: bool) -> None:
    """Say why the task or job ID waits, or why it runs where it does, and what has happened to it.

    The exit status is 1 if the pool has no such work.
    """
    from allotd.analysis.explain import explain
    from allotd.analysis.obstacles import obstacles
    from allotd.analysis.timeline import Timeline
    from allotd.cli.ask.tracing import trace

    timeline = Timeline(id)
    with Progress() as progress:
        loaded = trace(subject, timeline, progress) if with_past else subject.load(progress)
    found = explain(loaded.finder, id, now=loaded.now)
    if found:
        found.kind = found.kind or timeline.kind
        if found.running:
            found.running.why = timeline.why[id] or found.running.why
        for part in found.parts or ():
            part.why = timeline.why.get(part.first or "") or part.why
    in_the_way = obstacles(loaded.finder.pool, found.waiting) if found and found.waiting else []
    ending = _ending(loaded.finder.pool, timeline) if found and found.state == "ended" else None
    if as_json:
        known = msgspec.to_builtins(found) if found else {"id": printable(id), "state": None}
        show_json(known | {"now": loaded.now, "ended": ending, "in_the_way": in_the_way, "timeline": timeline.moments})
    elif found or timeline.moments:
        show(explanation_lines(found, ending, in_the_way, loaded.now) if found else [f"{id} is not in the pool"])
        if timeline.moments:
            show(["", *timeline_lines(id, timeline.moments, "what came before is no longer kept")])
    if not found:
        hint = "if it ended long ago, ask with --at" if subject.connection else "check the id, and --at"
        say(f"{subject.name} has no task or job {id!r}; {hint}")
        raise click.exceptions.Exit(1)


def _ending(pool: "Pool", timeline: "Timeline") -> Ending:
    outcome, last = pool.ended.outcome(timeline.id), timeline.ending()
    if last is None:
        return Ending(outcome)
    if last.what == "released":
        return Ending(
            outcome or last.reason, last.time, detail="a resize removed it" if last.reason == "RESIZED" else None
        )
    return Ending(last.what.upper(), last.time, last.reason, last.detail)
