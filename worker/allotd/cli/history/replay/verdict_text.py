"""The outcome of `replay --verify`, for a person."""

from collections.abc import Iterator

import msgspec

from allotd.analysis.replay.verification import AuthorSpan, Difference, Verification
from allotd.cli.common.printing import count, moment

_MOST_CHARACTERS = 600
_WHAT_DIFFERS = {
    "decisions": "the recorded decisions are not those that the messages lead to",
    "events_topic": "the events topic does not hold what was decided",
    "events_checksum": "the decisions agree, but their events do not have the recorded checksum",
    "engine_fault": "the engine fails on it now",
}


def lines(verdict: Verification, *, live: bool) -> Iterator[str]:
    if verdict.start is None or verdict.end is None:
        yield "there are no rounds to verify"
        return
    confirmed = f"{count(verdict.confirmed_rounds, 'round')} and {count(verdict.confirmed_events, 'event')}"
    if difference := verdict.difference:
        yield f"the history is wrong in round {difference.round:,}: {_WHAT_DIFFERS[difference.where]}"
        yield from _difference(difference)
        yield f"  {confirmed} before it are confirmed"
        if verdict.opened_between_snapshots:
            yield "  this file opens between two snapshots, where a busy round can end at another point;"
            yield "  to be sure, verify the pool itself, or an export that starts earlier"
    else:
        left = verdict.rounds - verdict.confirmed_rounds
        yield f"{confirmed} are confirmed" + (f"; {left:,} that other code decided are not" if left else "")
        yield f"  from {moment(verdict.start)} to {moment(verdict.end)}, under {count(verdict.leaders, 'leader')}"
        if live and verdict.confirmed_events:
            yield f"  {_against_the_topic(verdict)}"
    for stretch in verdict.stretches:
        if not stretch.ours:
            yield ""
            yield from _of_another(stretch, verdict)


def _against_the_topic(verdict: Verification) -> str:
    gone = verdict.confirmed_events - verdict.events_compared_with_topic
    if not gone:
        return "all events match the events topic, byte for byte, and the journal's checksums"
    return f"all events match the journal's checksums, and the events topic but for the {gone:,} that it no longer has"


def _of_another(stretch: AuthorSpan, verdict: Verification) -> Iterator[str]:
    theirs, ours = _code(stretch.version, stretch.plugins), _code(verdict.version, verdict.plugins)
    yield f"rounds {stretch.first_round:,} to {stretch.last_round:,} were decided by {theirs}; this is {ours}"
    if difference := stretch.difference:
        yield f"  it decides round {difference.round:,} otherwise, which is no fault; the rest were taken as recorded"
        yield from _difference(difference)
    elif stretch.confirmed:
        yield "  it decides them alike"


def _code(version: str, plugins: dict[str, str]) -> str:
    listed = ", ".join(f"{name} {release}" for name, release in sorted(plugins.items()))
    return f"allotd {version}" + (f" with {listed}" if plugins else "")


def _difference(difference: Difference) -> Iterator[str]:
    seq = "" if difference.seq is None else f", seq {difference.seq}"
    yield f"  at {moment(difference.time)}{seq}, led by {difference.worker}"
    for label, value in (("recorded", difference.recorded), ("replayed", difference.replayed)):
        text = "nothing" if value is None else msgspec.json.encode(value).decode()
        yield f"  {label}: {text[:_MOST_CHARACTERS]}{'…' * (len(text) > _MOST_CHARACTERS)}"
