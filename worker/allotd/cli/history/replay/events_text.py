"""Events in words, one on a line."""

from collections.abc import Iterator

from allotd.cli.common.printing import count, moment, span
from allotd.messages import events
from allotd.messages.events import Event, Source


def lines(of_a_round: list[Event]) -> Iterator[str]:
    when = moment(of_a_round[0].time) if of_a_round else ""
    for event in of_a_round:
        yield f"{when}  {event.seq:>6}  {_words(event)}"


def _words(event: Event) -> str:
    match event:
        case events.TaskAssigned():
            attempt = f", attempt {event.attempt}" if event.attempt > 1 else ""
            pause = f", after at most {span(event.start_after - event.time)}" if event.start_after else ""
            return f"{event.id} starts on {event.host}{attempt}{pause}"
        case events.TaskReady():
            return f"{event.id} need not wait any longer on {event.host}"
        case events.TaskOverdue():
            return f"{event.host} is asked whether {event.id} still runs, at its time limit"
        case events.JobAssigned():
            return (
                f"job {event.id} is on {count(len({h for hosts in event.hosts.values() for h in hosts if h}), 'host')}"
            )
        case events.TaskPending() | events.JobPending():
            return f"{event.id} waits: {event.reason} ({event.message})"
        case events.TaskFailed() | events.JobFailed():
            return f"{event.id} fails: {event.reason} ({event.message})"
        case events.TaskEvicted(reason="FAILED"):
            return f"attempt {event.attempt} of {event.id} fails on {event.host}"
        case events.TaskEvicted():
            return f"{event.id} is evicted from {event.host}: {event.reason}" + (f" by {event.by}" if event.by else "")
        case events.TaskReleased():
            return f"{event.id} ends: {event.reason}"
        case events.TaskMeasured():
            return f"attempt {event.attempt} of {event.id} has gone, and was measured"
        case events.JobReleased():
            return f"job {event.id} ends" + (f": {event.reason}" if event.reason else "")
        case events.ArrayEnded():
            return f"array {event.id} ends: {event.reason}"
        case events.HostTasks():
            return f"{event.id} is told of its {count(len(event.tasks), 'task')}"
        case events.HostWanted():
            return f"{event.id} is wanted"
        case events.HostUnwanted():
            return f"{event.id} is given back: {event.reason}"
        case events.MessageApplied():
            return f"{_source(event.source)} is applied"
        case events.MessageRejected():
            return f"{_source(event.source)} is rejected: {event.reason} ({event.message})"
    return str(event.__struct_config__.tag)


def _source(source: Source) -> str:
    return f"{source.topic} partition {source.partition} offset {source.offset}"
