"""The status page: its files, and the JSON that it asks for."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from importlib.resources import files

import msgspec
from aiohttp import web

from allotd import __version__
from allotd.engine.plugins import Plugins
from allotd.runtime.http import census, lookup
from allotd.runtime.http.access import PageAccess
from allotd.runtime.http.heat import heat
from allotd.runtime.http.turns import Shared, Turns, UnavailableError
from allotd.runtime.status import Status

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "parts", "heat", "groups", "lookup")},
}
_FRESH_SECONDS = 1
_MAPS_KEPT = 4

Handler = Callable[[web.Request], Awaitable[web.Response]]


class Page:
    def __init__(self, status: Status, pool_name: str, plugins: Plugins, access: PageAccess) -> None:
        self._status, self._pool_name, self._plugins, self._access = status, pool_name, plugins, access
        self._turns = Turns(status)
        self._overview = Shared(self._read_overview, _FRESH_SECONDS)
        self._map = lru_cache(_MAPS_KEPT)(self._shared_map)

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.get(path, self._guarded(_file(*file))) for path, file in _FILES.items()),
            web.get("/api/overview", self._json(lambda _: self._overview.get())),
            web.get("/api/hosts", self._json(self._hosts)),
            web.get("/api/lookup", self._json(self._lookup)),
        ]

    def _json(self, answer: Callable[[web.Request], Awaitable[bytes]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                return web.Response(body=await answer(request), content_type="application/json")
            except UnavailableError as error:
                raise web.HTTPServiceUnavailable(text=str(error), headers={"Retry-After": "2"}) from None

        return self._guarded(handle)

    def _guarded(self, handler: Handler) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            if not self._access.accepts_name(request.host):
                raise web.HTTPForbidden(text="This page has no password, so ask for it as localhost or 127.0.0.1.")
            if not self._access.accepts_login(request.headers.get("Authorization", "")):
                challenge = {"WWW-Authenticate": 'Basic realm="allotd", charset="UTF-8"'}
                raise web.HTTPUnauthorized(text="Give the page's password, with any user name.", headers=challenge)
            return await handler(request)

        return handle

    async def _read_overview(self) -> bytes:
        status = self._status
        totals, reasons = await census.totals(self._turns), await census.waiting_reasons(self._turns, status)
        lag = sum(backlog.lag for backlog in status.inputs.values()) if status.role == "leader" else status.journal_lag
        worker = {"version": __version__, "role": status.role, "leader": status.leader, "lag": lag}
        return msgspec.json.encode(
            {"pool": self._pool_name, **worker, "totals": totals, "reasons": reasons.most_common()}
        )

    async def _hosts(self, request: web.Request) -> bytes:
        return await self._map(request.query.get("label"), request.query.get("resource", "")).get()

    def _shared_map(self, label: str | None, resource: str) -> Shared[bytes]:
        return Shared(partial(self._read_map, label, resource), _FRESH_SECONDS)

    async def _read_map(self, label: str | None, resource: str) -> bytes:
        found = await heat(self._turns, label, resource)
        return await self._turns.compute(partial(msgspec.json.encode, found))

    async def _lookup(self, request: web.Request) -> bytes:
        slot = request.query.get("slot", "")
        if "id" in request.query:
            read = partial(lookup.by_id, request.query["id"], self._plugins)
        elif slot.isascii() and slot.isdigit() and len(slot) < 10:
            read = partial(lookup.by_slot, int(slot))
        else:
            raise web.HTTPBadRequest(text="give an id, or a slot's number")
        return await self._turns.take(lambda pool: msgspec.json.encode(read(pool)))


def _file(name: str, content_type: str) -> Handler:
    body = files(__package__).joinpath("static", name).read_bytes()

    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return handle
