"""`allotd cancel`"""

from collections import Counter
from typing import TYPE_CHECKING

import click

from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import GROUP, connection_options, run_async
from allotd.cli.common.printing import count, say, show, some
from allotd.connection import CannotRunError, Connection
from allotd.messages import wire

if TYPE_CHECKING:
    from allotd.cli.change.live_pool import LivePool
    from allotd.state.pool import Pool


@click.command("cancel")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--group", type=GROUP, help="Cancel all the work of this group and its subgroups.")
@click.option("--waiting", is_flag=True, help="With --group: leave alone the work that runs.")
@click.option("--dry-run", is_flag=True, help="Only print the ids of what would be cancelled.")
@connection_options()
def command(ids: tuple[str, ...], group: str | None, waiting: bool, dry_run: bool, connection: Connection) -> None:
    """Cancel tasks and jobs, whether they wait or run, and print their ids once the worker has done it.

    The exit status is 1 if an ID is unknown or has already ended; the others are still cancelled.
    """
    if bool(ids) == (group is not None):
        raise CouldNotRun("give either the ids to cancel, or --group")
    if waiting and group is None:
        raise CouldNotRun("--waiting needs --group")
    if not run_async(_cancel(connection, [*dict.fromkeys(ids)], group, waiting, dry_run)):
        raise click.exceptions.Exit(1)


async def _cancel(connection: Connection, named: list[str], group: str | None, waiting: bool, dry_run: bool) -> bool:
    from allotd.cli.change.live_pool import open_live_pool

    async with open_live_pool(connection) as live:
        await _see_recent_submissions(live, named)
        ids = _of_group(live.pool, group, waiting) if group else _live_among(live.pool, named)
        jobs = live.pool.jobs.keys() & ids
        if dry_run:
            show(ids)
            say(f"would cancel {_counted(ids, jobs)}")
            return len(ids) >= len(named)
        rejections = await live.send([wire.JobCancel(id) if id in jobs else wire.TaskCancel(id) for id in ids])
    done = [id for index, id in enumerate(ids) if index not in rejections]
    show(done)
    # Of a whole group, work that ended by itself meanwhile is as it should be.
    refused = {ids[index]: why for index, why in rejections.items() if not (group and why.reason == "UNKNOWN_ID")}
    for id, rejection in refused.items():
        say(f"{id} was not cancelled: {rejection.reason}: {rejection.message}")
    say(f"cancelled {_counted(done, jobs)}")
    return not refused and len(ids) >= len(named)


def _counted(ids: list[str], jobs: set[str]) -> str:
    kinds = Counter("job" if id in jobs else "task" for id in ids)
    return " and ".join(count(kinds[kind], kind) for kind in ("task", "job") if kinds[kind]) or "nothing"


async def _see_recent_submissions(live: "LivePool", named: list[str]) -> None:
    """What was submitted a moment ago may not have been read yet."""
    from allotd.cli.change.delivery import NoLeaderError

    try:
        if not (named and all(map(live.pool.state_of, named))):
            await live.catch_up()
    except NoLeaderError as error:
        raise CannotRunError(f"nothing was cancelled: {error}") from None


def _live_among(pool: "Pool", named: list[str]) -> list[str]:
    """An unknown id is not sent: the worker would bar it, so a typing slip would cost somebody else that id."""
    if unknown := [repr(id) for id in named if pool.state_of(id) is None]:
        say(f"the pool has no task or job {some(unknown)}")
    if ended := [id for id in named if pool.state_of(id) == "ended"]:
        say(f"{some(ended)} had already ended")
    live = {id for id in named if pool.state_of(id) in ("waiting", "running")}
    with_their_job = {id for id in live if (task := pool.tasks.get(id)) and task.job and task.job.id in live}
    # A job ends with its last task, so its own cancel goes last.
    return sorted((id for id in named if id in live), key=lambda id: id not in with_their_job)


def _of_group(pool: "Pool", group: str, only_waiting: bool) -> list[str]:
    """Waiting work goes first, or it would start in the room that the rest leaves; and what is `after` other work."""
    from allotd.analysis.listing import submissions
    from allotd.analysis.scope import Scope
    from allotd.answers.questions import AskSubmissions

    work = submissions(pool, Scope(pool), AskSubmissions(group, only_waiting)).work
    if not work:
        say(f"the group {group!r} has no work that waits or runs")
    return [one.id for one in work]
