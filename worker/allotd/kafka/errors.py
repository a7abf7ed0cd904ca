"""Kafka's errors, and trying again after those that may pass."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka import errors

Result = TypeVar("Result")

NOT_ALLOWED = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)

# Those that Kafka's protocol guide marks as retriable, as of 4.3. aiokafka does not know many of them.
RETRIABLE_CODES = frozenset(
    {2, 3, 5, 6, 7, 9, 13, 14, 15, 16, 19, 20, 41, 51, 56, 70, 71, 72, 74, 75, 78, 80, 83, 84, 88, 89, 100, 103, 106}
    | {122, 123, 133}
)

_FIRST_PAUSE_SECONDS = 0.001
_USUAL_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 4.0
_PAUSE_GROWTH = 1.5
_OUTAGE_SHARE = 0.05  # in a long outage, pauses grow to this much of it, so that a fleet does not flood the brokers


class UnreachableError(errors.KafkaConnectionError):  # type: ignore[misc]
    """A request was not sent, because no connection could be opened. The text names the address and the cause."""

    def __str__(self) -> str:
        return str(self.args[0])


class UnansweredError(errors.KafkaConnectionError):  # type: ignore[misc]
    """A request was sent and not answered. The broker may have acted on it, or may yet."""

    def __str__(self) -> str:
        return str(self.args[0])


class TokenError(Exception):
    """No token was given for an OAuth login. The text holds no secret."""


def error_of(code: int, subject: str = "") -> errors.KafkaError:
    kind = errors.for_code(code)
    error = kind(f"{subject} (error code {code})".lstrip() if kind is errors.UnknownError else subject)
    error.retriable = code in RETRIABLE_CODES
    return error


def check(code: int, subject: str = "") -> None:
    if code:
        raise error_of(code, subject)


class Backoff:
    """Pauses between tries. The first are very short, since a transaction often has to wait a moment for the last."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds = seconds  # from the first failure, which may itself have been long in coming
        self._failed_at: float | None = None
        self._pause = _FIRST_PAUSE_SECONDS

    async def after(self, error: errors.KafkaError) -> None:
        """Pause, or raise the error if it will not pass or the time is up."""
        now = asyncio.get_running_loop().time()
        self._failed_at = self._failed_at or now
        if not error.retriable or now - self._failed_at >= self._seconds:
            raise error
        await asyncio.sleep(self._pause * random.uniform(0.7, 1))
        longest = max(_USUAL_PAUSE_SECONDS, _OUTAGE_SHARE * (now - self._failed_at))
        self._pause = min(_PAUSE_GROWTH * self._pause, longest, _LONGEST_PAUSE_SECONDS)


async def retrying(action: Callable[[], Awaitable[Result]], seconds: float = math.inf) -> Result:
    backoff = Backoff(seconds)
    while True:
        try:
            return await action()
        except errors.KafkaError as error:
            await backoff.after(error)
