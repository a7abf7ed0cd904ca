"""`allotd run`: the worker, or a standby if the pool has one."""

import asyncio
import contextlib
import gc
import signal
from pathlib import Path
from typing import get_args

import click

from allotd import __version__
from allotd.cli.common.durations import Duration
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import connection_options, run_async, secret, setting
from allotd.connection import Connection
from allotd.logs import add_to_every_line, logger
from allotd.runtime.http.access import PageAccess, PageMode
from allotd.runtime.settings import Settings
from allotd.runtime.status import Status

_LEAST_TAKEOVER_SECONDS = 2


def _address(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int] | None:
    if text == "off":
        return None
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 65_536):
        raise click.BadParameter(f"{text!r} is not HOST:PORT, PORT or off")
    return host.strip("[]") or "127.0.0.1", int(port)


@click.command("run")
@connection_options(for_tenants=False)
@setting(
    "--http",
    default="127.0.0.1:8650",
    show_default=True,
    metavar="HOST:PORT|off",
    callback=_address,
    help="Where to serve /healthz, /readyz, /metrics and the status page.",
)
@setting(
    "--page",
    type=click.Choice(get_args(PageMode)),
    default="auto",
    show_default=True,
    help="Who sees the status page with no password. auto: anyone if --http is on loopback, else nobody. "
    "forwarded: whoever asks for it as localhost, as through a container's published port. open: anyone. "
    "private: nobody, and the metrics need the password too.",
)
@setting(
    "--page-password-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Holds a password that the status page asks for. Or set ALLOTD_PAGE_PASSWORD.",
)
@setting(
    "--history",
    type=Duration(unit_required=True),  # `history = 14`, read as seconds, would throw two weeks away
    default="14d",
    show_default=True,
    help="How far back the journal is kept, for replay and --at.",
)
@setting(
    "--takeover",
    type=Duration(unit_required=True, least_seconds=_LEAST_TAKEOVER_SECONDS),
    default="8s",
    show_default=True,
    help="How long a leader may be silent before this worker takes its place.",
)
def command(
    connection: Connection,
    http: tuple[str, int] | None,
    page: PageMode,
    page_password_file: Path | None,
    history: float,
    takeover: float,
) -> None:
    """Run a pool's worker, or a standby if it has one. SIGTERM finishes the round and hands over."""
    password = secret("page_password", page_password_file)
    if password == "" and page_password_file:
        raise CouldNotRun(f"{page_password_file} is empty: it should hold the status page's password")
    if page == "private" and not password:
        raise CouldNotRun("--page private needs a password: give --page-password-file, or set ALLOTD_PAGE_PASSWORD")
    access = PageAccess(page, password or None)
    run_async(_run(connection, http, access, Settings(history_seconds=history, takeover_seconds=takeover)))


async def _run(connection: Connection, http: tuple[str, int] | None, access: PageAccess, settings: Settings) -> None:
    from allotd.runtime.kafka.log import open_log

    loop = asyncio.get_running_loop()
    this = asyncio.current_task()
    assert this
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, this.cancel)
    add_to_every_line(pool=connection.pool)
    with contextlib.suppress(asyncio.CancelledError):
        async with contextlib.AsyncExitStack() as stack:
            log = await stack.enter_async_context(open_log(connection))

            # Only now, so that a wrong address is reported at once.
            from allotd.runtime import garbage, plugins
            from allotd.runtime.questions.answerer import answering
            from allotd.runtime.questions.copies import Copies
            from allotd.runtime.worker import Worker

            worker = Worker(log, settings, plugins.installed(), collect=gc.collect)
            copies = Copies(worker.status)
            await stack.enter_async_context(answering(connection, worker.status, plugins.installed(), copies))
            if http:
                from allotd.runtime.http.server import serve

                await stack.enter_async_context(serve(*http, worker.status, connection.pool, access, copies))
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, worker.stop)
            stack.callback(asyncio.create_task(garbage.sweep_now_and_then()).cancel)
            logger.info("starting", version=__version__, worker=settings.name, brokers=connection.brokers)
            await worker.run(lambda: _warm_up(worker.status))
            logger.info("stopped")


async def _warm_up(status: Status) -> None:
    from allotd.runtime import garbage
    from allotd.runtime.warm_up import load_kernels

    await load_kernels(status)
    garbage.tame()
