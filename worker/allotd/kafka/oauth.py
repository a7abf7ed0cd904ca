"""Tokens for SASL OAUTHBEARER, by OAuth's client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import base64
import functools
import logging
import math
import ssl
import time
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote_plus, urlsplit

import msgspec
from aiokafka.abc import AbstractTokenProvider

from allotd.connection import Connection
from allotd.kafka.errors import TokenError

_ANSWER_SECONDS = 8  # less than a connection has to open, so that the failure is put down to the right server
_USED_SHARE = 0.5  # of a token's lifetime: a session that is opened with it lasts only as long as it does
_RENEWAL_SECONDS = 0.5  # for which a connection waits for a new token, if the last is still valid
_RETRY_SHARE = 0.1  # of what is left of that one's lifetime, after a renewal has failed
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

_log = logging.getLogger("allotd.kafka")


class _Grant(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: float = 60


@dataclass(repr=False)
class _Token:
    """Its times are those of `time.monotonic`."""

    text: str = ""
    renew_at: float = -math.inf
    expires_at: float = -math.inf

    @property
    def seconds_left(self) -> float:
        return self.expires_at - time.monotonic()


@functools.lru_cache(maxsize=64)
def _token_of(connection: Connection) -> _Token:
    """One for the whole process, so that a reader which is opened while the login service is down has it too."""
    return _Token()


class TokenSource(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, connection: Connection, trust: ssl.SSLContext) -> None:
        self._connection = connection
        self._trust = trust
        self._token = _token_of(connection)
        self._renewal: asyncio.Task[TokenError | None] | None = None

    async def token(self) -> str:
        """A valid token. Raises `TokenError` only if the last one has expired, and no other is given."""
        token = self._token
        if time.monotonic() < token.renew_at:
            return token.text
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        renewal = self._renewal
        await asyncio.wait([renewal], timeout=_RENEWAL_SECONDS)
        if token.seconds_left <= 0:
            failure = await asyncio.shield(renewal)
            if failure:
                raise failure
        return token.text

    async def _renew(self) -> TokenError | None:
        """A failure is returned and not raised, since nobody may be waiting for it any more."""
        token = self._token
        asked = time.monotonic()
        try:
            grant = await self._ask()
        except TokenError as error:
            if token.seconds_left > 0:
                token.renew_at = time.monotonic() + _RETRY_SHARE * token.seconds_left
                _log.warning("the token was not renewed, and is valid for %d s more: %s", token.seconds_left, error)
            return error
        token.text = grant.access_token
        token.expires_at = asked + grant.expires_in
        token.renew_at = asked + _USED_SHARE * grant.expires_in
        return None

    def extensions(self) -> dict[str, str]:
        return self._connection.oauth_extensions

    async def _ask(self) -> _Grant:
        import aiohttp  # slow to import, and most clients never need it

        connection = self._connection
        url = str(self._connection.sasl_oauth_token_url)
        login = f"{quote_plus(connection.sasl_username or '')}:{quote_plus(connection.sasl_password or '')}"
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        form = {"grant_type": "client_credentials"}
        if connection.sasl_oauth_scope:
            form["scope"] = connection.sasl_oauth_scope
        proxy = _proxy_for(url)
        server = f"{url} through the proxy" if proxy else url
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS)) as session,
                session.post(
                    url, data=form, headers=headers, ssl=self._trust, proxy=proxy, allow_redirects=False
                ) as response,
            ):
                status = response.status
                body = await response.read()
        except aiohttp.ClientConnectionError as error:
            raise TokenError(f"cannot get a token from {server}: {error}") from None
        except aiohttp.ClientHttpProxyError as error:
            raise TokenError(f"cannot get a token from {server}, which answered with HTTP {error.status}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TokenError(f"cannot get a token from {server}: {type(error).__name__}") from None
        if status != 200:
            advice = ": check the client's id, secret and scope" if status in (400, 401, 403) else ""
            raise TokenError(f"{server} gave {connection.sasl_username!r} no token (HTTP {status}){advice}")
        try:
            return msgspec.json.decode(body, type=_Grant, strict=False)  # some servers give `expires_in` as text
        except msgspec.DecodeError:
            raise TokenError(f"{url} did not answer with an access_token: is it the token endpoint?") from None


def _proxy_for(url: str) -> str | None:
    """The proxy that the environment names. aiohttp's `trust_env` would also take a login from ~/.netrc."""
    from urllib.request import getproxies, proxy_bypass

    target = urlsplit(url)
    proxy = getproxies().get(target.scheme)
    if not proxy or proxy_bypass(target.netloc):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        is_local = urlsplit(proxy).hostname in _LOOPBACK
    except ValueError:
        raise TokenError(f"{target.scheme.upper()}_PROXY is not an address") from None
    # Plain HTTP is allowed only because the secret does not leave this machine.
    return proxy if target.scheme == "https" or is_local else None
