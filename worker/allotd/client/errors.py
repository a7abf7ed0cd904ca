"""What the client raises, besides CannotRunError and aiokafka's own errors."""

from allotd.messages.codes import RejectReason, WorkState
from allotd.messages.events import ArrayEnded, JobFailed, JobReleased, TaskFailed, TaskReleased

Ending = TaskReleased | TaskFailed | JobReleased | JobFailed | ArrayEnded


class RejectedError(Exception):
    """A message was refused, by the worker or by the same checks before it was sent. It changed nothing."""

    def __init__(self, reason: RejectReason, message: str, state: WorkState | None = None) -> None:
        super().__init__(f"{reason}: {message}")
        self.reason = reason
        self.message = message
        self.state = state  # of the work that has the id, if that is the trouble


class NotPlacedError(Exception):
    """Work ended before it had a place."""

    def __init__(self, event: Ending) -> None:
        failed = isinstance(event, TaskFailed | JobFailed) and f"{event.reason}: {event.message}"
        super().__init__(f"{event.id!r} was not placed: {failed or 'it was cancelled'}")
        self.event = event


class EventsGoneError(Exception):
    """Events that are needed are no longer in Kafka."""
