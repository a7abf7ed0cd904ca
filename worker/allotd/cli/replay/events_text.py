"""Events in words, one on a line."""

from collections.abc import Iterator

from allotd.cli.printing import count, moment
from allotd.messages import events
from allotd.messages.events import Event, Source


def lines(of_a_round: list[Event]) -> Iterator[str]:
    when = moment(of_a_round[0].time) if of_a_round else ""
    for event in of_a_round:
        yield f"{when}  {event.seq:>6}  {_words(event)}"


def _words(event: Event) -> str:
    match event:
        case events.TaskAssigned():
            return f"{event.id} starts on {event.host}" + (f", attempt {event.attempt}" if event.attempt > 1 else "")
        case events.JobAssigned():
            return (
                f"job {event.id} is on {count(len({h for hosts in event.hosts.values() for h in hosts if h}), 'host')}"
            )
        case events.TaskPending() | events.JobPending():
            return f"{event.id} waits: {event.reason} ({event.message})"
        case events.TaskFailed() | events.JobFailed():
            return f"{event.id} fails: {event.reason} ({event.message})"
        case events.TaskEvicted():
            return f"{event.id} is evicted from {event.host}: {event.reason}" + (f" by {event.by}" if event.by else "")
        case events.TaskReleased():
            return f"{event.id} ends: {event.reason}"
        case events.JobReleased():
            return f"job {event.id} ends"
        case events.HostTasks():
            return f"{event.id} is told of its {count(len(event.tasks), 'task')}"
        case events.MessageApplied():
            return f"{_source(event.source)} is applied"
        case events.MessageRejected():
            return f"{_source(event.source)} is rejected: {event.reason} ({event.message})"
    return str(event.__struct_config__.tag)


def _source(source: Source) -> str:
    return f"{source.topic} partition {source.partition} offset {source.offset}"
