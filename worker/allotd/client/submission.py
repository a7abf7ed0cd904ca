"""A submitted task or job, as its producer follows it."""

from typing import get_args

from allotd.client.errors import Ending, EventsGoneError, NotPlacedError
from allotd.client.history import EventHistory
from allotd.client.watcher import ENDINGS, PLACEMENTS, Placement, Watch, Watcher
from allotd.messages.codes import WaitReason, WorkState
from allotd.messages.events import AnyEvent, JobFailed, TaskFailed


def state_after(event: AnyEvent) -> WorkState:
    return "ended" if isinstance(event, Ending) else "running" if isinstance(event, Placement) else "waiting"


class Submission:
    """Works while its client is open. It need not be kept or closed."""

    def __init__(self, id: str, watch: Watch, watcher: Watcher, history: EventHistory) -> None:
        self.id = id
        self._watch = watch
        self._watcher = watcher
        self._history = history

    @property
    def latest(self) -> AnyEvent:
        """The newest event about it: while it waits, the one that says why. For a retry, at first DUPLICATE_ID."""
        event = self._watch.latest or self._watch.verdict
        if event is None:
            raise LookupError(f"the array {self.id!r} has no event of its own until it has ended")
        return event

    @property
    def state(self) -> WorkState:
        """As far as this client has read."""
        watch = self._watch
        return state_after(watch.latest) if watch.latest else watch.found_as or "waiting"

    @property
    def had_past(self) -> bool:
        """It was in the pool before this client asked: a retry, or work that was looked up."""
        return self._watch.found_as is not None

    async def placed(self) -> Placement:
        """Its latest assignment, once it has had one. Raises NotPlacedError if it ends without."""
        watch = self._watch
        await self._watcher.until(
            watch, lambda: watch.placement or watch.ending or watch.found_as in ("running", "ended")
        )
        if watch.placement:
            return watch.placement
        ending = await self.outcome() if watch.ending or watch.found_as == "ended" else None
        timed_out = isinstance(ending, TaskFailed | JobFailed) and ending.reason in get_args(WaitReason)
        if not timed_out and self.had_past:
            earlier = await self._history.last(self.id, PLACEMENTS)
            if isinstance(earlier, Placement):
                return earlier
        if ending:
            raise NotPlacedError(ending)
        raise EventsGoneError(f"{self.id!r} is running, but its assignment is no longer in Kafka")

    async def outcome(self) -> Ending:
        """Its final event: released (finished or cancelled), or failed."""
        watch = self._watch
        await self._watcher.until(watch, lambda: watch.ending or watch.found_as == "ended")
        ending = watch.ending or await self._history.last(self.id, ENDINGS)
        if not isinstance(ending, Ending):
            raise EventsGoneError(f"{self.id!r} has ended, but its last event is no longer in Kafka")
        return ending
