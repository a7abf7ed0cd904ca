"""A submitted task or job, as its producer follows it."""

from typing import get_args

from allotd.client.errors import Ending, EventsGoneError, NotPlacedError
from allotd.client.history import History
from allotd.client.watcher import ENDINGS, PLACEMENTS, Placement, Watch, Watcher
from allotd.messages.codes import WaitReason, WorkState
from allotd.messages.events import AnyEvent, JobFailed, MessageRejected, TaskFailed, TaskReleased


class Submission:
    """Works while its client is open. It need not be kept or closed."""

    def __init__(self, id: str, watch: Watch, watcher: Watcher, history: History) -> None:
        self.id = id
        self._watch, self._watcher, self._history = watch, watcher, history

    @property
    def latest(self) -> AnyEvent:
        """The newest event about it: while it waits, the one that says why. For a retry, at first DUPLICATE_ID."""
        event = self._watch.latest or self._watch.verdict
        assert event is not None
        return event

    async def placed(self) -> Placement:
        """Its latest assignment, once it has had one. Raises NotPlacedError if it ends without."""
        watch = self._watch
        await self._watcher.until(watch, lambda: watch.placement or watch.ending or self._was in ("running", "ended"))
        if watch.placement:
            return watch.placement
        ending = await self.outcome() if watch.ending or self._was == "ended" else None
        timed_out = isinstance(ending, TaskFailed | JobFailed) and ending.reason in get_args(WaitReason)
        if not timed_out and self._may_have_run():
            earlier = await self._history.last(self.id, PLACEMENTS)
            if isinstance(earlier, Placement):
                return earlier
        if ending:
            raise NotPlacedError(ending)
        raise EventsGoneError(f"{self.id!r} is running, but its assignment is no longer in Kafka")

    async def outcome(self) -> Ending:
        """Its final event: released (finished or cancelled), or failed."""
        watch = self._watch
        await self._watcher.until(watch, lambda: watch.ending or self._was == "ended")
        ending = watch.ending or await self._history.last(self.id, ENDINGS)
        if not isinstance(ending, Ending):
            raise EventsGoneError(
                f"{self.id!r} has ended, but Kafka has no event of it: it was cancelled before it was submitted, "
                "or its events have expired"
            )
        return ending

    @property
    def _was(self) -> WorkState | None:
        """For a retry, the state that the first submission was found in."""
        return self._watch.verdict.state if isinstance(self._watch.verdict, MessageRejected) else None

    def _may_have_run(self) -> bool:
        """A retry has a past. So has a task released from a host: its ending can overtake the retry's verdict."""
        ending = self._watch.ending
        ran = isinstance(ending, TaskReleased) and ending.host is not None
        return self._was is not None or ran
