"""What a question is about: a live pool or a workload, now or at a time, as an operator or a tenant sees it.

The worker is asked if it can answer. Only otherwise is the pool rebuilt here, which takes NumPy and Numba.
"""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

from allotd.answers.questions import Answer, Question, RefusedError
from allotd.cli.common.files import INPUT_FILE, CouldNotRun, spoken_name
from allotd.cli.common.installed import has_engine
from allotd.cli.common.live_questions import open_questions
from allotd.cli.common.options import Callback, connection_options, file_or_pool, run_async
from allotd.cli.common.printing import count, warn
from allotd.cli.common.progress import Progress
from allotd.cli.common.times import Time
from allotd.connection import Connection

if TYPE_CHECKING:
    from allotd.cli.common.loading import Loaded

Found = TypeVar("Found")


@dataclass
class Subject:
    connection: Connection | None
    file: str | None
    at: float | None
    tenant: str | None = None
    copy: str | None = None  # of the file, to be read in its place

    @property
    def name(self) -> str:
        whole = f"pool {self.connection.pool}" if self.connection else spoken_name(self.file or "")
        return whole if self.tenant is None else f"tenant {self.tenant} of {whole}"

    @property
    def has_longer_lists_here(self) -> bool:
        """A worker's answers have a limit, and the journal's have none."""
        return self.tenant is None and has_engine()

    def ask(self, question: Question[Found]) -> Answer[Found]:
        return self.ask_worker(question) or self.ask_here(question)

    def ask_worker(self, question: Question[Found]) -> Answer[Found] | None:
        """None if the answer must be found here instead."""

        async def ask(connection: Connection) -> Answer[Found] | None:
            async with open_questions(connection) as questions:
                return await questions.ask_worker(question)

        return run_async(ask(self.connection)) if self.connection and self.at is None else None

    def ask_here(self, question: Question[Found]) -> Answer[Found]:
        with Progress() as progress:
            loaded = self.load(progress)
            progress("answering")
            return loaded.answer(question, self.tenant)

    def load(self, progress: Progress) -> "Loaded":
        from allotd.cli.common.loading import recover, simulate

        if self.connection:
            loaded, _ = run_async(recover(self.connection, self.at, progress))
            return loaded
        assert self.file is not None
        return simulate(self.file, self.copy, self.at, self.tenant, progress)


def warn_of_unread(answer: Answer[Any], what: str) -> None:
    """Only with no leader: under one, a few messages are always on their way."""
    unread = sum((answer.lag or {}).values())
    if unread and not (answer.leader and answer.leader.state == "leading"):
        warn(f"no worker leads the pool, so this {what} leaves out {count(unread, 'unread message')}")


def subject_options(callback: Callback) -> Callback:
    """Give a command --file, --at, --json and the broker's settings. It gets `subject` and `as_json`."""

    @click.option("--file", "workload", type=INPUT_FILE, help="Ask about a workload file (- for standard input).")
    @click.option("--at", type=Time(), help='Ask as of then: seconds, an ISO date and time, or such as "10m ago".')
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @connection_options(required=False)
    @functools.wraps(callback)
    def with_subject(connection: Connection | None, workload: str | None, at: float | None, **given: Any) -> Any:
        origin = file_or_pool(workload, connection)
        if isinstance(origin, Connection):
            subject = Subject(origin, None, at, origin.tenant)
        else:
            subject = Subject(None, workload, at, _typed_tenant())
        try:
            return callback(subject=subject, **given)
        except RefusedError as error:
            raise CouldNotRun(str(error)) from None

    return with_subject


def _typed_tenant() -> str | None:
    """One from a variable or from the settings belongs to their pool, and not to a file."""
    context = click.get_current_context()
    is_typed = context.get_parameter_source("tenant") is click.ParameterSource.COMMANDLINE
    return context.params["tenant"] if is_typed else None
