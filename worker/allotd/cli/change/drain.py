"""`allotd drain`"""

import asyncio
import time
from collections.abc import Iterator

import click

from allotd.answers.hosts import AttemptOnHost, HostReport
from allotd.answers.questions import AskHosts
from allotd.cli.change.host_change import HostChange, open_host_change
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.live_questions import LiveQuestions
from allotd.cli.common.options import connection_options, run_async
from allotd.cli.common.printing import ahead, count, moment, show, some, table
from allotd.cli.common.progress import Progress
from allotd.cli.common.times import Time
from allotd.client.asking import SILENCE_SECONDS
from allotd.connection import CannotRunError, Connection
from allotd.messages import wire

_HOSTS_EXPLAINED = 40  # each reason takes a search of the pool
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0  # between questions while it waits
_PAUSE_GROWTH = 1.3


@click.command("drain")
@click.argument("names", nargs=-1, required=True, metavar="HOST... | LABEL=VALUE")
@click.option("--down-at", type=Time(), help='When the hosts go down: a date and time, or such as "in 6h".')
@click.option("--wait", is_flag=True, help="Return only when nothing runs or is stopping on the hosts.")
@click.option("--remove", is_flag=True, help="Wait likewise, and then have the pool forget the hosts.")
@click.option("--undo", is_flag=True, help="Put the hosts back in service, and end a probation for failing work.")
@connection_options(for_tenants=False)
def command(
    names: tuple[str, ...], down_at: float | None, wait: bool, remove: bool, undo: bool, connection: Connection
) -> None:
    """Drain hosts, and say what keeps each from being empty. Run it again to see how far it has come.

    The exit status is 1 if a host is unknown, and then none is changed.
    """
    if undo and (wait or remove or down_at is not None):
        raise CouldNotRun("--undo takes none of --wait, --remove and --down-at")
    if down_at is not None and down_at <= time.time():
        raise CouldNotRun(f'--down-at is {moment(down_at)}, which has passed; give a time to come, such as "in 6h"')
    run_async(_run(connection, names, down_at, wait=wait, undo=undo, remove=remove))


async def _run(
    connection: Connection, names: tuple[str, ...], down_at: float | None, *, wait: bool, undo: bool, remove: bool
) -> None:
    async with open_host_change(connection, names) as change:
        if undo:
            await _undo(change)
            return
        await _drain(change, down_at, wait=wait or remove)
        if remove:
            await change.send([wire.HostRemove(id) for id in change.ids])
            show([f"removed {some(change.ids)} from the pool"])


async def _drain(change: HostChange, down_at: float | None, *, wait: bool) -> None:
    ids = change.ids
    # A new `state` would bring back a host that is down, and cancel the plan of one that already drains.
    changed = [host.id for host in change.hosts if host.state != "down" and (host.state != "draining" or down_at)]
    await change.send([wire.HostUpdate(id, state="draining", down_at=down_at) for id in changed])
    answer = await change.questions.ask(AskHosts([], _HOSTS_EXPLAINED, ids))
    show(_report(answer.found, answer.now))
    if wait and any(host.attempts for host in answer.found):
        await _until_empty(change.questions, ids)
        show([f"{some(ids)} {'is' if len(ids) == 1 else 'are'} empty now"])


async def _until_empty(questions: LiveQuestions, ids: list[str]) -> None:
    pause = _FIRST_PAUSE_SECONDS
    with Progress() as progress:
        while True:
            answer = await questions.ask(AskHosts([], ids=ids))
            left = sum(host.attempts for host in answer.found)
            if not left:
                return
            if (
                answer.leader
                and answer.leader.state != "leading"
                and answer.now > answer.leader.heard + SILENCE_SECONDS
            ):
                raise CannotRunError("no worker leads this pool. The hosts go on draining once one does")
            progress("tasks still running or stopping on the hosts:", left)
            await asyncio.sleep(pause)
            pause = min(_PAUSE_GROWTH * pause, _LONGEST_PAUSE_SECONDS)


async def _undo(change: HostChange) -> None:
    before: dict[str, str] = {}  # of those that are put back
    for host in change.hosts:
        if host.state in ("draining", "down"):
            before[host.id] = host.state
        elif host.fails_work and host.state != "cordoned":
            before[host.id] = "on probation"
        elif host.doubted and host.state == "ready":
            before[host.id] = "doubted"
    await change.put_back(before)


def _report(hosts: list[HostReport], now: float) -> Iterator[str]:
    for state in dict.fromkeys(host.state for host in hosts):
        if empty := [host.id for host in hosts if host.state == state and not host.attempts]:
            yield f"{some(empty, 20)} {'is' if len(empty) == 1 else 'are'} {state} and empty"
    busy = [host for host in hosts if host.attempts]
    for host in busy:
        plan = "" if host.down_at is None else f" until {ahead(host.down_at, now)}"
        of_them = f" ({host.stopping:,} stopping)" if host.stopping else ""
        yield f"{host.id} is {host.state}{plan}, and still runs {count(host.attempts, 'task')}{of_them}"
        if host.first:
            yield from table((), [(one.id, one.group, _why_there(one, now)) for one in host.first], "<<<")
            if host.attempts > len(host.first):
                yield f"  and {host.attempts - len(host.first):,} more; `allotd list --host {host.id}` has them"
    if len(busy) > _HOSTS_EXPLAINED:
        yield f"Only the first {_HOSTS_EXPLAINED} have their reasons shown; name another host alone to see its own."


def _why_there(attempt: AttemptOnHost, now: float) -> str:
    if attempt.stops_by is not None:
        return f"it was told to stop, and has until {ahead(attempt.stops_by, now)}"
    return attempt.stays_because or ""
