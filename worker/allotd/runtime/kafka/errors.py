"""aiokafka's errors, as the two kinds that the runtime knows: try again, or tell a person."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import errors

from allotd.connection import CannotRunError
from allotd.runtime.log import LogError

REQUEST_SECONDS = 10

_NOT_ALLOWED = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)


def translate(error: BaseException, doing: str) -> Exception:
    """`doing` completes "could not ..."."""
    if isinstance(error, _NOT_ALLOWED):
        return CannotRunError(f"not allowed to {doing}: the broker's ACLs refuse it ({type(error).__name__})")
    if isinstance(error, errors.ProducerFenced | errors.InvalidProducerEpoch):
        return LogError(f"could not {doing}: another worker has taken the lead, or the transaction timed out")
    if isinstance(error, TimeoutError):
        return LogError(f"could not {doing}: the broker did not answer in time")
    if isinstance(error, errors.OffsetOutOfRangeError):
        return LogError(f"could not {doing}: it does not hold the offset that was asked for")
    return LogError(f"could not {doing}: {error}")


@asynccontextmanager
async def attempt(doing: str, seconds: float = REQUEST_SECONDS) -> AsyncIterator[None]:
    """Put a deadline on calls that would otherwise try again for ever."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except (errors.KafkaError, OSError) as error:
        raise translate(error, doing) from None


def check(code: int) -> None:
    if code:
        raise errors.for_code(code)()
