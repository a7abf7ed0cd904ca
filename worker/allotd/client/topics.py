"""Starting a Kafka client for a pool that may not be there yet."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from aiokafka.errors import KafkaError

from allotd.connection import CannotRunError, Connection

WAIT_SECONDS = 30


async def start(client: Any, connection: Connection) -> None:
    try:
        await client.start()
    except KafkaError as error:
        await connection.check()  # names the real cause
        raise CannotRunError(f"cannot use the brokers at {connection.brokers}: {error}") from error


async def await_topic(topic: str, listing: Callable[[], Awaitable[set[str]]]) -> None:
    """Looks in the list of all topics, since asking for one by name may create it, with the wrong settings."""
    give_up = asyncio.get_running_loop().time() + WAIT_SECONDS
    while topic not in await listing():
        if asyncio.get_running_loop().time() > give_up:
            raise CannotRunError(
                f"there is no topic {topic}, or this user may not see it: check the pool's name, and that its "
                "worker has started"
            )
        await asyncio.sleep(0.2)
