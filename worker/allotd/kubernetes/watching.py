"""Following all objects of one kind: a list, then a watch, and a list again whenever the watch has missed something."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from allotd.kubernetes.api import GONE, NO_ANSWER, Api, ApiError, Backoff, Query, Status
from allotd.kubernetes.objects import Object

Kind = TypeVar("Kind", bound=Object)

_PAGE = 500
_WATCH_SECONDS = 60  # the server ends each after this, so that one which has gone dead in silence is noticed
_SLACK_SECONDS = 15


class _PageMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_read_page = msgspec.json.Decoder(_Page).decode
_read_event = msgspec.json.Decoder(_Event).decode


class Watch(Generic[Kind]):
    """`on_removal` gets a uid. It comes before the `on_change` of a new object that has the same name."""

    def __init__(
        self,
        api: Api,
        path: str,
        query: Query,
        kind: type[Kind],
        on_change: Callable[[Kind], None],
        on_removal: Callable[[str], None],
    ) -> None:
        self.has_listed = asyncio.Event()
        self._api = api
        self._path = path
        self._query = dict(query)
        self._read = msgspec.json.Decoder(kind).decode
        self._on_change = on_change
        self._on_removal = on_removal
        self._uids: set[str] = set()
        self._version: str | None = None

    async def follow(self) -> None:
        """Until it is cancelled."""
        backoff = Backoff()
        while True:
            try:
                if self._version is None:
                    await self._list()
                await self._watch()
                backoff = Backoff()
            except ApiError as error:
                # After etcd has been restored from a backup, our version can also be ahead of the server's.
                if error.code == GONE or "Too large resource version" in str(error):
                    self._version = None
                else:
                    self._api.warn(f"watch {self._path}", error)
            await backoff.pause()

    async def _list(self) -> None:
        """With no `resourceVersion`, the answer is never older than what an earlier copy has written."""
        listed: list[Kind] = []
        query = self._query | {"limit": str(_PAGE)}
        while True:
            page = _read_page(await self._api.send("GET", self._path, query=query))
            listed += map(self._read, page.items or ())
            if not page.metadata.next_page:
                break
            query["continue"] = page.metadata.next_page
        uids = {each.metadata.uid for each in listed}
        for uid in self._uids - uids:
            self._on_removal(uid)
        self._uids = uids
        for each in listed:
            self._on_change(each)
        self._version = page.metadata.resource_version
        self.has_listed.set()

    async def _watch(self) -> None:
        query = self._query | {
            "watch": "true",
            "resourceVersion": self._version or "",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        try:
            async with asyncio.timeout(_WATCH_SECONDS + _SLACK_SECONDS), self._api.stream(self._path, query) as answer:
                rest = b""
                async for chunk in answer.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        self._apply(_read_event(line))
        except TimeoutError:
            raise ApiError(NO_ANSWER, "the watch has gone silent") from None

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message, status.reason)
        if event.type == "BOOKMARK":
            self._version = msgspec.json.decode(event.object, type=Object).metadata.resource_version
            return
        changed = self._read(event.object)
        self._version = changed.metadata.resource_version
        if event.type == "DELETED":
            self._uids.discard(changed.metadata.uid)
            self._on_removal(changed.metadata.uid)
        else:
            self._uids.add(changed.metadata.uid)
            self._on_change(changed)
