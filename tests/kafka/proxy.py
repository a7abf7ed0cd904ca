"""A proxy in front of one broker, which counts connections and can put an error code into answers."""

import asyncio
import contextlib
from collections import Counter

from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest
from aiokafka.protocol.types import Array

REQUESTS = (
    *(FetchRequest, ProduceRequest, MetadataRequest, OffsetRequest),
    *(FindCoordinatorRequest, InitProducerIdRequest, AddPartitionsToTxnRequest, EndTxnRequest),
)
_ANSWERS = {(kind.API_KEY, each.API_VERSION): each.RESPONSE_TYPE for kind in REQUESTS for each in kind._CLASSES}


class BrokerProxy:
    """`spoil` is given each answer's API key and client id, and returns an error code for it or 0.

    `alter` is given each answer's API key and the answer, which it may change.
    """

    def __init__(self, broker):
        self.spoil = lambda api_key, client_id: 0
        self.alter = lambda api_key, answer: None
        self.spoiled = Counter()  # by API key
        self.connections = []  # for each that is open, the topics that it has written to
        self._broker = broker.rsplit(":", 1)
        self._relays = set()

    async def __aenter__(self):
        def accept(*client):
            self._relays.add(asyncio.create_task(self._relay(*client)))

        self._server = await asyncio.start_server(accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def _relay(self, from_client, to_client):
        topics = set()
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.ExitStack() as cleanup:
            cleanup.callback(to_client.close)
            self.connections.append(topics)
            cleanup.callback(self._forget, topics)
            from_broker, to_broker = await asyncio.open_connection(*self._broker)
            cleanup.callback(to_broker.close)
            while True:
                request = await _read(from_client)
                _write(to_broker, request)
                _write(to_client, self._altered(request, await _read(from_broker), topics))

    def _forget(self, topics):
        self.connections = [each for each in self.connections if each is not topics]

    def _altered(self, request, answer, topics):
        api_key, version = int.from_bytes(request[:2]), int.from_bytes(request[2:4])
        client_id = request[10 : 10 + int.from_bytes(request[8:10])].decode()
        if (api_key, version) not in _ANSWERS:
            return answer
        kind = _ANSWERS[api_key, version]
        decoded = kind.decode(answer[4:])
        if api_key == ProduceRequest.API_KEY:
            topics.update(topic.rpartition(".")[2] for topic, _ in decoded.topics)
        self.alter(api_key, decoded)
        changes = {"host": "127.0.0.1", "port": self.port}
        if code := self.spoil(api_key, client_id):
            changes["error_code"] = code
            self.spoiled[api_key] += 1
        fields = [getattr(decoded, name) for name in kind.SCHEMA.names]
        return answer[:4] + kind.SCHEMA.encode(_replaced(kind.SCHEMA, fields, changes))


def _replaced(schema, values, changes):
    """The values, with every field of these names changed, at any depth."""
    replaced = []
    for name, field, value in zip(schema.names, schema.fields, values, strict=True):
        if isinstance(field, Array) and hasattr(field.array_of, "names") and value:
            replaced.append([_replaced(field.array_of, each, changes) for each in value])
        else:
            replaced.append(changes.get(name, value))
    return replaced


async def _read(reader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


def _write(writer, frame):
    writer.write(len(frame).to_bytes(4) + frame)
