"""The status page: its files, and the JSON that it asks for."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from importlib.resources import files
from typing import Any

import msgspec
from aiohttp import web

from allotd import __version__
from allotd.analysis.queries import Source, answer
from allotd.analysis.rentals import rentals_status
from allotd.analysis.scope import Scope
from allotd.analysis.status import tenants_status
from allotd.answers.listing import ListedTask, LiveState
from allotd.answers.questions import AskList, RefusedError
from allotd.engine.plugins import Plugins
from allotd.runtime.http import lists, mishaps, quotas
from allotd.runtime.http.access import PageAccess
from allotd.runtime.http.host_map import host_map
from allotd.runtime.http.lookup import host_in_slot, look_up
from allotd.runtime.http.summary import summarize
from allotd.runtime.http.team_usage import TeamUsage, team_usage
from allotd.runtime.http.waiting import UNDECIDED, count_reasons
from allotd.runtime.pool_reader import PoolReader, SharedReading, Steps, UnavailableError
from allotd.runtime.questions.copies import Copies
from allotd.runtime.questions.replying import source_of, tenant_topics
from allotd.runtime.status import Status, time_now
from allotd.state.pool import Pool

_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "svg": "image/svg+xml", "js": "text/javascript"}
_FRESH_SECONDS = 1
_READINGS_KEPT = 32
_MOST_ROWS = 1_000
_MOST_HOLDS = 20
_MOST_TENANTS = 20
_MOST_TEMPLATES = 20
_MOST_QUEUED = 16

Handler = Callable[[web.Request], Awaitable[web.Response]]


class StatusPage:
    def __init__(self, status: Status, pool_name: str, plugins: Plugins, access: PageAccess, copies: Copies) -> None:
        self._status, self._pool_name, self._plugins, self._access = status, pool_name, plugins, access
        self._reader = PoolReader(status)
        self._shared = lru_cache(_READINGS_KEPT)(self._shared_reading)
        self._shared_answers = lru_cache(_READINGS_KEPT)(self._shared_answer)
        self._copies = copies
        self._turn = asyncio.Lock()  # so that all browsers together count as one asker
        self._queued = 0

    def routes(self) -> list[web.RouteDef]:
        answers: dict[str, Callable[[web.Request], Awaitable[bytes]]] = {
            "worker": self._worker,
            "overview": lambda _: self._read(self._overview),
            "map": lambda asked: self._read(host_map, asked.query.get("label"), asked.query.get("resource", "")),
            "waiting": lambda asked: self._ask(_list_work, _work_question("waiting", asked)),
            "running": lambda asked: self._ask(_list_work, _work_question("running", asked)),
            "hosts": lambda asked: self._read(self._hosts, _list_query(asked)),
            "groups": lambda asked: self._read(lists.list_groups, _list_query(asked)),
            "labels": lambda asked: self._read(lists.list_labels, _list_query(asked)),
            "failures": lambda asked: self._read(mishaps.list_failures, _list_query(asked)),
            "defaults": lambda asked: self._read(quotas.list_default_quotas, _list_query(asked)),
            "quotas": self._quotas,
            "usage": lambda asked: self._read(self._usage, asked.query.get("resource", "")),
            "lookup": lambda asked: self._ask(look_up, asked.query.get("id", "")),
            "slot": self._slot,
        }
        handlers = _files() | {f"/api/{name}": _json(reply) for name, reply in answers.items()}
        return [web.get(path, self._guarded(handler)) for path, handler in handlers.items()]

    def _guarded(self, handler: Handler) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            if not self._access.accepts_name(request.host):
                raise web.HTTPForbidden(text="This page has no password, so ask for it as localhost or 127.0.0.1.")
            if not self._access.accepts_login(request.headers.get("Authorization", "")):
                challenge = {"WWW-Authenticate": 'Basic realm="allotd", charset="UTF-8"'}
                raise web.HTTPUnauthorized(text="Give the page's password, with any user name.", headers=challenge)
            return await handler(request)

        return handle

    async def _read(self, steps: Callable[..., Steps[Any]], *arguments: object) -> bytes:
        """The JSON of `steps(*arguments, pool)`. Browsers that ask the same at about the same time share a reading."""
        return await self._shared(steps, *arguments).get()

    def _shared_reading(self, steps: Callable[..., Steps[Any]], *arguments: object) -> SharedReading[bytes]:
        async def read() -> bytes:
            found = await self._reader.read_in_steps(partial(steps, *arguments))
            return await self._reader.compute(partial(msgspec.json.encode, found))

        return SharedReading(read, _FRESH_SECONDS)

    async def _ask(self, find: Callable[..., object], *arguments: object) -> bytes:
        """The JSON of `find(*arguments, source)`, from a copy of the worker. It is shared as a reading is."""
        return await self._shared_answers(find, *arguments).get()

    def _shared_answer(self, find: Callable[..., object], *arguments: object) -> SharedReading[bytes]:
        def work(pool: Pool) -> bytes:
            return msgspec.json.encode(find(*arguments, source_of(self._status, self._plugins, pool)))

        return SharedReading(partial(self._in_a_copy, work), 0)

    async def _in_a_copy(self, work: Callable[[Pool], bytes]) -> bytes:
        if self._queued >= _MOST_QUEUED:
            raise UnavailableError("too many requests are waiting")
        self._queued += 1
        try:
            async with self._turn:
                return await self._copies.run(work)
        except RefusedError as error:
            raise UnavailableError(str(error)) from None
        finally:
            self._queued -= 1

    async def _worker(self, _: web.Request) -> bytes:
        """This does not read the pool, so it is answered at once whatever has become of the broker."""
        status = self._status
        leads = status.role == "leader"
        return msgspec.json.encode(
            {
                "pool": self._pool_name,
                "version": __version__,
                "role": status.role,
                "leader": status.leader,
                "compiling": status.compiling,
                "lag": sum(backlog.lag for backlog in status.inputs.values()) if leads else status.journal_lag,
                "stalls": {topic: lag.stalled_seconds for topic, lag in status.inputs.items() if lag.stalled_seconds},
                "broker_silent_seconds": asyncio.get_running_loop().time() - status.heard if status.heard else None,
                "now": time_now(status),
            }
        )

    def _overview(self, pool: Pool) -> Steps[dict[str, object]]:
        summary = yield from summarize(pool)
        reasons = yield from count_reasons(self._status, pool)
        failures = yield from mishaps.count_failures(time_now(self._status), pool)
        tenants = tenants_status(pool, Scope(pool), tenant_topics(self._status))
        rented = rentals_status(pool, time_now(self._status))
        templates = rented.templates if rented else []
        return {
            "summary": summary,
            "reasons": reasons.most_common(),
            "failures": failures,
            "holds": lists.list_holds(_MOST_HOLDS, pool),
            "tenants": lists.Rows(tenants[:_MOST_TENANTS], len(tenants) > _MOST_TENANTS),
            "rented": rented and msgspec.structs.replace(rented, templates=[]),
            "templates": lists.Rows(templates[:_MOST_TEMPLATES], len(templates) > _MOST_TEMPLATES),
        }

    def _hosts(self, query: lists.ListQuery, pool: Pool) -> Steps[lists.Rows[lists.HostLine]]:
        return lists.list_hosts(query, time_now(self._status), pool)

    def _usage(self, resource: str, pool: Pool) -> Steps[TeamUsage]:
        return team_usage(resource, time_now(self._status), pool)

    async def _quotas(self, request: web.Request) -> bytes:
        path = request.query.get("group", "")
        return msgspec.json.encode(await self._reader.read(partial(quotas.quotas_around, path)))

    async def _slot(self, request: web.Request) -> bytes:
        try:
            slot = int(request.query.get("slot", ""))
        except ValueError:
            raise web.HTTPBadRequest(text="give a slot's number") from None
        return msgspec.json.encode(await self._reader.read(partial(host_in_slot, slot)))


def _list_query(request: web.Request) -> lists.ListQuery:
    try:
        query = msgspec.convert(dict(request.query), lists.ListQuery, strict=False)
    except msgspec.ValidationError as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    if not 0 < query.most <= _MOST_ROWS:
        raise web.HTTPBadRequest(text=f"a list has from 1 to {_MOST_ROWS:,} rows")
    return query


def _work_question(state: LiveState, request: web.Request) -> AskList:
    query = _list_query(request)
    reason = "SEARCH_LIMIT" if query.reason == UNDECIDED else query.reason  # which stands for that too
    given = {"group": query.group, "host": query.host, "reason": reason, "find": query.find}
    fields = {"state": state, "most": query.most, "by_job": True, "oldest_first": True}
    try:
        return msgspec.convert(fields | {name: value for name, value in given.items() if value}, AskList)
    except msgspec.ValidationError as error:
        raise web.HTTPBadRequest(text=str(error)) from None


def _list_work(question: AskList, source: Source) -> lists.Rows[ListedTask]:
    listing = answer(question, source)
    return lists.Rows(listing.work, listing.more)


def _json(reply: Callable[[web.Request], Awaitable[bytes]]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            return web.Response(body=await reply(request), content_type="application/json")
        except UnavailableError as error:
            raise web.HTTPServiceUnavailable(text=str(error), headers={"Retry-After": "2"}) from None

    return handle


def _files() -> dict[str, Handler]:
    async def send(body: bytes, content_type: str, _: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return {
        f"/{file.name}".removesuffix("index.html"): partial(send, file.read_bytes(), content_type)
        for file in files(__package__).joinpath("static").iterdir()
        if (content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]))
    }
