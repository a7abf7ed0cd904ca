"""Tokens for SASL OAUTHBEARER, by OAuth's client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import base64
import ssl
from typing import Annotated
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider

from allotd.connection import Connection

_ANSWER_SECONDS = 8  # less than a connection has to open, so that the failure is put down to the right server
_USED_SHARE = 0.5  # of a token's lifetime: a session that is opened with it lasts only as long as it does


class TokenError(Exception):
    """No token was given. The text holds no secret."""


class _Grant(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: float = 60


class TokenSource(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, connection: Connection, trust: ssl.SSLContext) -> None:
        self._connection, self._trust = connection, trust
        self._token, self._renew_at = "", 0.0
        self._asking = asyncio.Lock()

    async def token(self) -> str:
        async with self._asking:
            asked = asyncio.get_running_loop().time()
            if not self._token or asked >= self._renew_at:
                grant = await self._ask()
                self._token, self._renew_at = grant.access_token, asked + _USED_SHARE * grant.expires_in
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._connection.oauth_extensions

    async def _ask(self) -> _Grant:
        import aiohttp  # slow to import, and most clients never need it

        connection, url = self._connection, str(self._connection.sasl_oauth_token_url)
        login = f"{quote_plus(connection.sasl_username or '')}:{quote_plus(connection.sasl_password or '')}"
        headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        form = {"grant_type": "client_credentials"}
        if connection.sasl_oauth_scope:
            form["scope"] = connection.sasl_oauth_scope
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ANSWER_SECONDS)) as session,
                session.post(url, data=form, headers=headers, ssl=self._trust, allow_redirects=False) as response,
            ):
                status, body = response.status, await response.read()
        except aiohttp.ClientConnectionError as error:
            raise TokenError(f"cannot get a token from {url}: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TokenError(f"cannot get a token from {url}: {type(error).__name__}") from None
        if status != 200:
            advice = ": check the client's id, secret and scope" if status in (400, 401, 403) else ""
            raise TokenError(f"{url} gave {connection.sasl_username!r} no token (HTTP {status}){advice}")
        try:
            return msgspec.json.decode(body, type=_Grant, strict=False)  # some servers give `expires_in` as text
        except msgspec.DecodeError:
            raise TokenError(f"{url} did not answer with an access_token: is it the token endpoint?") from None
