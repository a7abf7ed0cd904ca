"""Questions about a live pool as it is now. They go to its worker, or to its journal if no worker answers."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from allotd.answers.questions import Answer, Question, RefusedError
from allotd.cli.common.installed import has_engine
from allotd.cli.common.printing import say
from allotd.cli.common.progress import Progress
from allotd.client.asking import SILENCE_SECONDS, Asker, NoAnswerError
from allotd.connection import CannotRunError, Connection

if TYPE_CHECKING:
    from allotd.runtime.replay.past import Playback

Found = TypeVar("Found")

OPERATORS_PATIENCE_SECONDS = 1.0  # a worker shows a sign of life in a quarter of that
_REBUILT_BYTES_PER_SECOND = 8 << 20  # of a snapshot


class LiveQuestions:
    """Whoever has no journal to turn to, as a tenant has not, gets the errors of `Asker`."""

    def __init__(self, connection: Connection, asker: Asker | None, *, has_journal: bool) -> None:
        self.asker = asker  # None once it is known that no worker answers
        self._connection = connection
        self._has_journal = has_journal
        self._playback: Playback | None = None

    async def ask(self, question: Question[Found]) -> Answer[Found]:
        return await self.ask_worker(question) or await self._ask_journal(question)

    async def ask_worker(self, question: Question[Found]) -> Answer[Found] | None:
        """None if the journal must be asked instead."""
        if self.asker is None:
            return None
        if not self._has_journal:
            return await self.asker.ask(question, SILENCE_SECONDS)
        try:
            return await self._ask_before_rebuilding(self.asker, question)
        except NoAnswerError:
            self.asker = None
        except RefusedError as error:
            if error.reason == "unknown":
                raise
        return None

    async def _ask_before_rebuilding(self, asker: Asker, question: Question[Found]) -> Answer[Found]:
        """A large pool's leader may only be in a long round, so it gets as long as rebuilding the pool would take."""
        try:
            return await asker.ask(question, OPERATORS_PATIENCE_SECONDS)
        except NoAnswerError:
            patience = min(await _seconds_to_rebuild(self._connection), SILENCE_SECONDS)
            if patience <= OPERATORS_PATIENCE_SECONDS:
                raise
        return await asker.ask(question, patience)

    async def _ask_journal(self, question: Question[Found]) -> Answer[Found]:
        """A later question reads only what has been written since."""
        from allotd.cli.common.loading import recover

        with Progress() as progress:
            loaded, self._playback = await recover(self._connection, None, progress, self._playback)
        return loaded.answer(question, None)


async def _seconds_to_rebuild(connection: Connection) -> float:
    """0 if the journal cannot be read. The attempt to rebuild the pool then says why."""
    from allotd.runtime.kafka.log import open_log
    from allotd.runtime.log import JOURNAL, LogError, Span
    from allotd.runtime.recovery.reading import kept_snapshots

    with suppress(CannotRunError, LogError):
        async with open_log(connection) as log:
            journal = Span((await log.spans(["journal"]))[JOURNAL].start, (await log.ends(["journal"]))[JOURNAL])
            if snapshots := await kept_snapshots(log, journal):
                return snapshots[-1].size / _REBUILT_BYTES_PER_SECOND
    return 0.0


@asynccontextmanager
async def open_questions(connection: Connection, *, may_read_journal: bool = True) -> AsyncIterator[LiveQuestions]:
    has_journal = may_read_journal and connection.tenant is None and has_engine()
    async with AsyncExitStack() as stack:
        asker = None
        if has_journal:
            with suppress(NoAnswerError):
                asker = await stack.enter_async_context(Asker(connection))
        else:
            asker = await stack.enter_async_context(Asker(connection, say))
        yield LiveQuestions(connection, asker, has_journal=has_journal)
