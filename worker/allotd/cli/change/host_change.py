"""What `drain` and `cordon` share: finding the hosts that were named, and changing them."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import click

from allotd.answers.hosts import HostReport
from allotd.answers.questions import AskHosts, RefusedError
from allotd.cli.change.delivery import Answers, open_for_changes
from allotd.cli.common.live_questions import LiveQuestions
from allotd.cli.common.printing import say, show
from allotd.connection import Connection
from allotd.messages import wire


@dataclass
class HostChange:
    hosts: list[HostReport]  # as they were before it
    questions: LiveQuestions
    answers: Answers

    @property
    def ids(self) -> list[str]:
        return [host.id for host in self.hosts]

    async def send(self, messages: Sequence[wire.HostUpdate | wire.HostRemove]) -> None:
        """A rejection ends the command."""
        rejections = await self.answers.exchange(messages)
        for index, rejection in rejections.items():
            say(f"{messages[index].id} was not changed: {rejection.reason}: {rejection.message}")
        if rejections:
            raise click.exceptions.Exit(1)

    async def hosts_now(self) -> list[HostReport]:
        return (await self.questions.ask(AskHosts([], ids=self.ids))).found

    async def put_back(self, before: Mapping[str, str]) -> None:
        """Make these hosts ready, and say how all stand. `before` has a word for what each of them was."""
        await self.send([wire.HostUpdate(id, state="ready") for id in before])
        show(_standing(host, before.get(host.id)) for host in await self.hosts_now())


def _standing(host: HostReport, before: str | None) -> str:
    words = f"{host.id} was {before}, and is ready now" if before else f"{host.id} stays {host.state}"
    return f"{words}, but it is {host.unattended}" if host.unattended else words


@asynccontextmanager
async def open_host_change(connection: Connection, names: Sequence[str]) -> AsyncIterator[HostChange]:
    """A name that matches no host ends the command."""
    async with open_for_changes(connection) as (answers, questions):
        try:
            hosts = (await questions.ask(AskHosts(list(names)))).found
        except RefusedError as error:
            if error.reason != "unknown":
                raise
            say(f"nothing was changed: {error}")
            raise click.exceptions.Exit(1) from None
        yield HostChange(hosts, questions, answers)
