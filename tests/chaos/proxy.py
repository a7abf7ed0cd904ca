"""A loopback proxy between the workers and Kafka, which can act on the next request of a chosen kind."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

HOST = "127.0.0.1"
# Kafka's API keys.
PRODUCE, END_TRANSACTION = 0, 26


@dataclass
class Trap:
    """`deliver_after` is the seconds for which the request is held back; None loses it."""

    api_key: int
    cut: bool = True
    deliver_after: float | None = 0
    action: Callable[[], object] = lambda: None
    sprung: threading.Event = field(default_factory=threading.Event)


class Proxy:
    def __init__(self, routes: dict[int, int]):
        self.routes = routes
        self.trap: Trap | None = None
        self._listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._closing = False

    def __enter__(self):
        self._thread.start()
        assert self._listening.wait(30), "the proxy did not start"
        return self

    def __exit__(self, *exception):
        self._closing = True
        self._thread.join()

    def spring(self, trap: Trap, timeout=120):
        self.trap = trap
        if not trap.sprung.wait(timeout):
            raise TimeoutError(f"no worker sent request {trap.api_key} within {timeout} s")

    async def _serve(self):
        connections = set()
        servers = [
            await asyncio.start_server(
                lambda *client, port=target: connections.add(asyncio.create_task(self._relay(*client, port))),
                HOST,
                listening,
            )
            for listening, target in self.routes.items()
        ]
        self._listening.set()
        while not self._closing:
            await asyncio.sleep(0.1)
        for server in servers:
            server.close()

    async def _relay(self, from_worker, to_worker, port):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.ExitStack() as cleanup:
            cleanup.callback(to_worker.close)
            from_broker, to_broker = await asyncio.open_connection(HOST, port)
            cleanup.callback(to_broker.close)
            replies = asyncio.create_task(_copy(from_broker, to_worker))
            cleanup.callback(replies.cancel)
            while True:
                size = await from_worker.readexactly(4)
                request = size + await from_worker.readexactly(int.from_bytes(size))
                trap = self.trap
                if trap and trap.api_key == int.from_bytes(request[4:6]):
                    self.trap = None
                    trap.action()
                    trap.sprung.set()
                    if trap.cut:
                        replies.cancel()
                        to_worker.transport.abort()
                        await _deliver(request, to_broker, trap.deliver_after)
                        return
                to_broker.write(request)


async def _deliver(request, to_broker, after):
    if after is not None:
        await asyncio.sleep(after)
        to_broker.write(request)
        # Kafka drops a request whose connection has already closed.
        await asyncio.sleep(2)


async def _copy(reader, writer):
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
