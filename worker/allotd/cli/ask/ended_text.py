"""Ended work as a table for a person, and as CSV."""

from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from allotd.answers.ended import EndedAttempt, EndedWork, cause_in, command_text, error_in, exit_status
from allotd.cli.common.csv_text import show_csv
from allotd.cli.common.printing import amounts, is_a_date, moment, quantity, span, table
from allotd.messages.events import Used
from allotd.messages.quantities import resource_order

_CAUSE_SHOWN = 80  # characters
_ALWAYS_ASKED = ("cpu", "memory", "gpu")  # so that queries can count on these columns
_COLUMNS = (
    "id", "job", "group", "tenant", "state", "attempt", "last", "host", "queued", "started", "ended", "seconds",
    "reason", "exit", "cause", "cpu_seconds", "peak_memory", "time_limit", "command", "directory", "result",
)  # fmt: skip


def ended_lines(work: list[EndedWork]) -> Iterator[str]:
    header = "id", "group", "state", "ended", "ran", "exit", "cpu time", "peak memory", "asked for", "cause"
    return table(header, map(_line, work), "<<<<>>>><<")


def _line(work: EndedWork) -> tuple[str, ...]:
    seconds = _last_run(work)
    used = work.used or Used()
    cause = _cause(work)
    return (
        work.id,
        work.group or "",
        work.state if work.kind == "task" else f"{work.state} job",
        moment(work.ended, "seconds"),
        "" if seconds is None else span(seconds),
        "" if work.exit is None else str(work.exit),
        "" if used.cpu_seconds is None else span(used.cpu_seconds),
        "" if used.peak_memory is None else quantity("memory", used.peak_memory),
        amounts(work.resources) if work.resources else "",
        cause if len(cause) <= _CAUSE_SHOWN else cause[: _CAUSE_SHOWN - 3] + "...",
    )


def _cause(work: EndedWork) -> str:
    reason = None if work.reason == work.state.upper() else work.reason
    return ": ".join(filter(None, (reason, work.cause)))


def outcome_lines(work: EndedWork | None, command: object) -> Iterator[str]:
    """What `explain` adds of a task's command, and of how its last attempt ended."""
    facts = {"command": command_text(command)}
    if work:
        used = work.used or Used()
        figures = []
        if used.cpu_seconds is not None:
            figures.append(f"{span(used.cpu_seconds)} of cpu time")
        if used.peak_memory is not None:
            figures.append(f"at most {quantity('memory', used.peak_memory)} of memory")
        seconds = _last_run(work)
        facts |= {
            "exit status": None if work.exit is None else str(work.exit),
            "cause": error_in(work.result),
            "ran for": None if seconds is None else span(seconds) + (f" on {work.host}" if work.host else ""),
            "asked for": amounts(work.resources) if work.resources else None,
            "used": ", and ".join(figures),
            "directory": used.directory,
        }
    rows = [(f"{name}:", fact) for name, fact in facts.items() if fact]
    return table((), rows, "<<") if rows else iter(())


def _last_run(work: EndedWork) -> float | None:
    """Its seconds; of a job, since it first started."""
    started, ended = (
        (work.attempts[-1].started, work.attempts[-1].ended) if work.attempts else (work.started, work.ended)
    )
    return None if started is None else ended - started


def show_ended_csv(work: list[EndedWork]) -> None:
    """A row for each attempt, and one for work that had none. A job whose tasks are listed has no row of its own."""
    names = sorted({*_ALWAYS_ASKED, *(name for each in work for name in each.resources or ())}, key=resource_order)
    jobs_with_tasks = {each.job for each in work}
    rows = (
        (*_row(each, attempt), *(None if each.resources is None else each.resources.get(name, 0) for name in names))
        for each in work
        if each.kind == "task" or each.id not in jobs_with_tasks
        for attempt in each.attempts or [EndedAttempt("", each.ended, each.reason, each.result)]
    )
    show_csv([*_COLUMNS, *(f"asked_{name}" for name in names)], rows)


def _row(work: EndedWork, attempt: EndedAttempt) -> tuple[object, ...]:
    is_last = not work.attempts or attempt is work.attempts[-1]
    used = attempt.used or Used()
    own_cause = cause_in(attempt.result)
    return (
        work.id,
        work.job,
        work.group,
        work.tenant,
        work.state,
        attempt.attempt,
        "true" if is_last else "false",
        attempt.host,
        _time(work.queued),
        _time(attempt.started),
        _time(attempt.ended),
        None if attempt.started is None else round(attempt.ended - attempt.started, 3),
        attempt.reason,
        exit_status(attempt.result),
        (work.cause or own_cause) if is_last else own_cause,
        used.cpu_seconds,
        used.peak_memory,
        attempt.time_limit,
        command_text(work.command),
        used.directory,
        None if attempt.result is None else msgspec.json.encode(attempt.result).decode(),
    )


def _time(time: float | None) -> str | float | None:
    """In UTC; or seconds, on a workload's own clock."""
    if time is None or not is_a_date(time):
        return time
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
