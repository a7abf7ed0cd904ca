"""Requests to the API server. They go through aiohttp, which takes a fraction of the CPU of lightkube's own client."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Container, Mapping
from typing import Self

import aiohttp
import msgspec

from allotd import __version__
from allotd.kubernetes.login import Login, LoginError
from allotd.logs import logger

NO_ANSWER = 0
BAD_REQUEST = 400
UNAUTHORIZED = 401
FORBIDDEN = 403
NOT_FOUND = 404
CONFLICT = 409
GONE = 410
INVALID = 422
TOO_MANY = 429
NOT_THAT_POD = (NOT_FOUND, CONFLICT, INVALID)  # for a write that gives a uid: no pod has that name and uid

_IN_FLIGHT = 64
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=70)  # the server gives up after a minute
_STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 5.0
_LONGEST_THROTTLE_SECONDS = 60
_WARN_EVERY_SECONDS = 30
_MESSAGE_CHARACTERS = 1_000
_JSON = {"Content-Type": "application/json"}
_PATCH = {"Content-Type": "application/strategic-merge-patch+json"}

Query = Mapping[str, str]


class Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class ApiError(Exception):
    def __init__(self, code: int, message: str, reason: str = "") -> None:
        super().__init__(message[:_MESSAGE_CHARACTERS])
        self.code = code
        self.reason = reason

    @property
    def may_pass(self) -> bool:
        """Whether the server is in trouble, rather than the request."""
        return self.code in (NO_ANSWER, UNAUTHORIZED, TOO_MANY) or self.code >= 500


class UntrustedServerError(ApiError):
    pass


class Backoff:
    def __init__(self) -> None:
        self._seconds = _FIRST_PAUSE_SECONDS

    async def pause(self) -> None:
        await asyncio.sleep(self._seconds * random.uniform(0.5, 1))
        self._seconds = min(2 * self._seconds, _LONGEST_PAUSE_SECONDS)


class Api:
    """Use it in `async with`. Each failure is an ApiError."""

    def __init__(self, login: Login) -> None:
        self.server = login.server
        self._login = login
        self._turns = asyncio.Semaphore(_IN_FLIGHT)
        self._quiet_until = 0.0
        self._warned_at: dict[str, float] = {}

    async def __aenter__(self) -> Self:
        connector = aiohttp.TCPConnector(limit=0, ssl=self._login.tls)
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers={"User-Agent": f"allotd/{__version__}", "Accept": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For requests of which there may be thousands. They all hold off when the server asks for that, or is away."""
        async with self._turns:
            while (seconds := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
            yield

    async def send(self, method: str, path: str, body: object = None, query: Query | None = None) -> bytes:
        """Once, and at once."""
        async with self._request(method, path, body, query, _REQUEST_TIMEOUT) as response:
            return await response.read()

    async def insist(
        self, method: str, path: str, body: object = None, query: Query | None = None, *, unless: Container[int] = ()
    ) -> bytes | None:
        """Until it succeeds, or gets one of the codes in `unless`, which gives None.

        Even a refusal is tried again: a server that has just started forbids what it has not yet read the roles for.
        """
        backoff = Backoff()
        while True:
            try:
                async with self.turn():
                    return await self.send(method, path, body, query)
            except ApiError as error:
                if error.code in unless:
                    return None
                self.warn(f"make a {method} request", error)
            await backoff.pause()

    def stream(self, path: str, query: Query) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """The caller has to bound its waits."""
        return self._request("GET", path, None, query, _STREAM_TIMEOUT)

    def warn(self, doing: str, error: ApiError) -> None:
        """Now and then, for each kind of `doing`, which completes "cannot ..."."""
        now = time.monotonic()
        if doing not in self._warned_at or now > self._warned_at[doing] + _WARN_EVERY_SECONDS:
            self._warned_at[doing] = now
            logger.warning(f"cannot {doing}, and will keep trying", cause=str(error))

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, body: object, query: Query | None, timeout: aiohttp.ClientTimeout
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            credentials = await self._login.headers()
            async with self._session.request(
                method,
                self.server + path,
                params=query,
                data=None if body is None else msgspec.json.encode(body),
                headers=credentials | (_PATCH if method == "PATCH" else _JSON),
                server_hostname=self._login.tls_server_name,
                allow_redirects=False,
                timeout=timeout,
            ) as response:
                if response.status == UNAUTHORIZED:
                    self._login.expire(credentials)
                if response.status == TOO_MANY:
                    self._hold_off(_seconds_asked(response))
                if response.status >= 300:
                    raise _error_in(response.status, await response.read())
                yield response
        except LoginError as error:
            raise ApiError(UNAUTHORIZED, str(error)) from None
        except aiohttp.ClientConnectorCertificateError as error:
            cause = f"its certificate is not trusted: {error.certificate_error}"
            raise UntrustedServerError(NO_ANSWER, cause) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                self._hold_off(1)
            raise ApiError(NO_ANSWER, str(error) or "the API server did not answer in time") from None

    def _hold_off(self, seconds: float) -> None:
        self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)


def _seconds_asked(response: aiohttp.ClientResponse) -> int:
    asked = response.headers.get("Retry-After", "")
    return min(int(asked), _LONGEST_THROTTLE_SECONDS) if asked.isdecimal() else 1


def _error_in(code: int, body: bytes) -> ApiError:
    try:
        status = msgspec.json.decode(body, type=Status)
    except (msgspec.DecodeError, UnicodeDecodeError):  # a proxy's page
        status = Status(message=body.decode(errors="replace").strip())
    return ApiError(code, status.message or f"status {code}", status.reason)
