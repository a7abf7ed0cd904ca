"""The worker's HTTP: probes, metrics and the status page. Nothing here changes the pool."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from allotd.connection import CannotRunError
from allotd.engine.plugins import Plugins
from allotd.logs import logger
from allotd.runtime.http.access import PageAccess
from allotd.runtime.http.metrics import Metrics
from allotd.runtime.http.page import StatusPage
from allotd.runtime.plugins import installed
from allotd.runtime.questions.copies import Copies
from allotd.runtime.status import Status

_PAGE_IS_OFF = (
    "The status page is off, because this worker listens beyond loopback and the page lists everybody's work. "
    "Give it a password with --page-password-file or ALLOTD_PAGE_PASSWORD, or open it to all with --page open."
)
_STUCK_SECONDS = 60  # longer than any deadline on a request to the broker
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_SAFE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "allotd",
    "X-Content-Type-Options": "nosniff",
}


def application(
    status: Status, pool_name: str, plugins: Plugins, access: PageAccess | None, copies: Copies
) -> web.Application:
    """With no `access` there is no status page."""

    def answer(good: bool) -> web.Response:
        return web.json_response({"pool": pool_name, "role": status.role}, status=200 if good else 503)

    async def health(_: web.Request) -> web.Response:
        return answer(asyncio.get_running_loop().time() - status.progress < _STUCK_SECONDS)

    async def readiness(_: web.Request) -> web.Response:
        return answer(status.role in ("leader", "standby"))

    async def scrape(request: web.Request) -> web.Response:
        if access and access.mode == "private" and not access.accepts_login(request.headers.get("Authorization", "")):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="allotd"'})
        return web.Response(body=await metrics.scrape(), headers={"Content-Type": _EXPOSITION})

    metrics = Metrics(status, pool_name)
    app = web.Application()
    app.add_routes([web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", scrape)])
    if access:
        app.add_routes(StatusPage(status, pool_name, plugins, access, copies).routes())
    else:
        app.add_routes([web.get("/{path:.*}", _page_is_off)])
    app.on_response_prepare.append(_secure)
    return app


async def _page_is_off(_: web.Request) -> web.Response:
    raise web.HTTPForbidden(text=_PAGE_IS_OFF)


async def _secure(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SAFE_HEADERS)


@asynccontextmanager
async def serve(
    host: str, port: int, status: Status, pool_name: str, access: PageAccess, copies: Copies
) -> AsyncIterator[None]:
    has_page = access.is_served_on(host)
    if not has_page:
        logger.info("serving only probes and metrics", advice=_PAGE_IS_OFF)
    app = application(status, pool_name, installed(), access if has_page else None, copies)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise CannotRunError(
                f"cannot serve HTTP on {host}:{port} ({error.strerror}): give --http another address, or `off`"
            ) from None
        yield
    finally:
        await runner.cleanup()
