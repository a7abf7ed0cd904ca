"""The client for programs without an event loop. Threads may share one."""

import contextlib
from collections.abc import Coroutine, Iterator
from typing import Any, Self, TypeVar

from allotd.client.background import BackgroundWork
from allotd.client.client import Client, Setting, WorkChange
from allotd.client.errors import Ending
from allotd.client.submission import Submission
from allotd.client.watcher import Placement
from allotd.client.writer import AnyMessage
from allotd.connection import Connection
from allotd.messages import wire
from allotd.messages.codes import WorkState
from allotd.messages.events import AnyEvent

Result = TypeVar("Result")


class SyncSubmission:
    def __init__(self, submission: Submission, background: BackgroundWork) -> None:
        self.id = submission.id
        self._submission = submission
        self._background = background

    @property
    def latest(self) -> AnyEvent:
        return self._submission.latest

    @property
    def state(self) -> WorkState:
        return self._submission.state

    @property
    def had_past(self) -> bool:
        return self._submission.had_past

    def placed(self, timeout: float | None = None) -> Placement:
        return self._background.call(self._submission.placed(), timeout)

    def outcome(self, timeout: float | None = None) -> Ending:
        return self._background.call(self._submission.outcome(), timeout)


class SyncClient:
    """It has `Client`'s calls. Use it in `with`, or `close` it.

    A call raises TimeoutError after `timeout` seconds, though its message may still take effect.
    """

    def __init__(self, connection: Connection, timeout: float | None = None) -> None:
        self.connection = connection
        self._timeout = timeout
        with contextlib.ExitStack() as stack:
            self._background = stack.enter_context(contextlib.closing(BackgroundWork()))
            self._client = self._call(Client(connection).__aenter__())
            stack.callback(lambda: self._call(self._client.__aexit__()))
            self._closing = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closing.close()

    def send(self, *messages: AnyMessage) -> None:
        self._call(self._client.send(*messages))

    def submit(self, work: wire.TaskSubmit | wire.JobSubmit, *, attach: bool | None = None) -> SyncSubmission:
        return SyncSubmission(self._call(self._client.submit(work, attach=attach)), self._background)

    def get(self, id: str) -> SyncSubmission | None:
        found = self._call(self._client.get(id))
        return SyncSubmission(found, self._background) if found else None

    def get_array(self, id: str) -> SyncSubmission | None:
        found = self._call(self._client.get_array(id))
        return SyncSubmission(found, self._background) if found else None

    def follow(self, id: str) -> SyncSubmission:
        return SyncSubmission(self._call(self._client.follow(id)), self._background)

    def finish(self, id: str, attempt: int = 1, result: Any = None, *, failed: bool = False) -> bool:
        return self._call(self._client.finish(id, attempt, result, failed=failed))

    def cancel(self, id: str) -> bool:
        return self._call(self._client.cancel(id))

    def cancel_job(self, id: str) -> bool:
        return self._call(self._client.cancel_job(id))

    def apply(self, setting: Setting | WorkChange) -> None:
        self._call(self._client.apply(setting))

    def events(self, from_seq: int | None = None) -> Iterator[AnyEvent]:
        """It waits for each event however long that takes."""
        events = self._client.events(from_seq)

        async def following() -> AnyEvent:
            return await anext(events)

        try:
            while True:
                yield self._background.call(following())
        finally:
            with contextlib.suppress(RuntimeError):  # closing the client, or a Ctrl-C, has ended it already
                self._background.call(events.aclose())

    def _call(self, work: Coroutine[Any, Any, Result]) -> Result:
        return self._background.call(work, self._timeout)
