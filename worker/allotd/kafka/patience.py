"""Waiting out an outage of Kafka, as a client does."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka import errors

from allotd.connection import CannotRunError
from allotd.kafka.errors import Backoff

Result = TypeVar("Result")

TOPIC_SECONDS = 30  # for a pool's first worker to make a topic, or a broker that has just started to learn of it

_FIRST_WARNING_SECONDS = 5
_NEXT_WARNING_SECONDS = 60

_log = logging.getLogger("allotd.kafka")


class MissingTopicError(CannotRunError):
    pass


async def outlast(action: Callable[[], Awaitable[Result]], doing: str) -> Result:
    """Repeat an action for as long as its failures may pass. `doing` completes "cannot ..."."""
    loop = asyncio.get_running_loop()
    backoff = Backoff()
    warn_at = loop.time() + _FIRST_WARNING_SECONDS
    missing_since = None
    while True:
        try:
            return await action()
        except errors.UnknownTopicOrPartitionError as error:
            missing_since = missing_since or loop.time()
            if loop.time() - missing_since > TOPIC_SECONDS:
                advice = "check the name of the pool and of any tenant, and that the pool's worker has started"
                raise MissingTopicError(f"there is no topic {error.args[0]}: {advice}") from None
            await backoff.after(error)
        except errors.KafkaError as error:
            missing_since = None
            await backoff.after(error)
            if loop.time() >= warn_at:
                _log.warning("cannot %s, and will keep trying: %s", doing, error)
                warn_at = loop.time() + _NEXT_WARNING_SECONDS
