"""Which of several copies acts. They compete for a Lease, and judge it by their own clocks alone."""

import asyncio
import contextlib
import math
import socket
import time
import uuid
from datetime import UTC, datetime
from typing import NoReturn

import msgspec

from allotd.kubernetes.api import CONFLICT, NO_ANSWER, NOT_FOUND, Api, ApiError
from allotd.kubernetes.objects import Metadata, Object
from allotd.logs import logger

_RENEWALS = 5  # in the time after which another copy takes over
_SAFE_SHARE = 0.8  # of that time, so that a request made at its end has arrived before a successor looks at the pods
_RESIGN_SECONDS = 3
_CATCH_UP_SECONDS = 30  # after an outage, for the kubelets to report and the watches to resume


class DeposedError(Exception):
    """Another copy has taken over."""


class _Terms(msgspec.Struct, rename="camel"):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str | None = None


class _Lease(Object):
    spec: _Terms = msgspec.field(default_factory=_Terms)


class Election:
    def __init__(self, api: Api, namespace: str, name: str, takeover_seconds: float) -> None:
        self.uid = ""  # of the Lease, once it has been won
        self._api = api
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._name = name
        self._seconds = math.ceil(takeover_seconds)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:12]}"
        self._safe_until = -math.inf
        self._current_from = -math.inf

    @property
    def is_held(self) -> bool:
        """Whether no other copy can have taken over. It is false in an outage of the API server, too."""
        return time.monotonic() < self._safe_until

    @property
    def is_current(self) -> bool:
        """Whether what is known of the pods can be acted on. During an outage, and just after, it is stale."""
        return self.is_held and time.monotonic() >= self._current_from

    async def win(self) -> None:
        """Wait until the Lease is free, or has not been renewed for as long as its holder said."""
        version = None
        unchanged_since = 0.0
        leader = None
        while True:
            try:
                lease = await self.read()
                if lease and lease.metadata.resource_version != version:
                    version = lease.metadata.resource_version
                    unchanged_since = time.monotonic()
                if lease is None or self._is_free(lease, time.monotonic() - unchanged_since):
                    await self._take(lease)
                    return
                if lease.spec.holder_identity != leader:
                    leader = lease.spec.holder_identity
                    logger.info("standing by", leader=leader)
            except ApiError as error:
                version = None  # the holder could not renew it either, and gets its whole time again
                if error.code != CONFLICT:
                    self._api.warn("take the Lease", error)
            await asyncio.sleep(self._seconds / _RENEWALS / 2)

    async def keep(self) -> NoReturn:
        """Goes on through an outage. Raises DeposedError."""
        while True:
            await asyncio.sleep(self._seconds / _RENEWALS)
            try:
                async with asyncio.timeout(self._seconds):
                    lease = await self.read()
                    if not self._is_ours(lease):
                        self._safe_until = -math.inf
                        raise DeposedError
                    if not self.is_held:
                        self._current_from = time.monotonic() + _CATCH_UP_SECONDS
                    await self._take(lease)
            except ApiError as error:
                self._api.warn("renew the Lease", error)
            except TimeoutError:
                self._api.warn("renew the Lease", ApiError(NO_ANSWER, "the API server did not answer in time"))

    async def resign(self) -> None:
        """So that a successor need not wait."""
        self._safe_until = -math.inf
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_RESIGN_SECONDS):
                lease = await self.read()
                if self._is_ours(lease):
                    await self._write(lease, holder="")

    async def read(self) -> _Lease | None:
        try:
            return msgspec.json.decode(await self._api.send("GET", f"{self._leases}/{self._name}"), type=_Lease)
        except ApiError as error:
            if error.code == NOT_FOUND:
                return None
            raise

    def _is_free(self, lease: _Lease, unchanged_seconds: float) -> bool:
        has_no_other_holder = lease.spec.holder_identity in ("", self._identity)
        return has_no_other_holder or unchanged_seconds > lease.spec.lease_duration_seconds

    def _is_ours(self, lease: _Lease | None) -> bool:
        return lease is not None and lease.spec.holder_identity == self._identity

    async def _take(self, lease: _Lease | None) -> None:
        asked_at = time.monotonic()
        self.uid = (await self._write(lease, self._identity)).metadata.uid
        self._safe_until = asked_at + _SAFE_SHARE * self._seconds

    async def _write(self, lease: _Lease | None, holder: str) -> _Lease:
        """The server refuses it if the Lease has changed since it was read."""
        terms = _Terms(holder, self._seconds, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
        if lease is None:
            answer = await self._api.send("POST", self._leases, _Lease(Metadata(self._name), terms))
        else:
            answer = await self._api.send("PUT", f"{self._leases}/{self._name}", _Lease(lease.metadata, terms))
        return msgspec.json.decode(answer, type=_Lease)
