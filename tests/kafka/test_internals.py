"""The reaches into aiokafka, so that a new version cannot undo one in silence. tests/security has those for logins."""

import asyncio
import re
import socket
from pathlib import Path

import pytest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest

import allotd
from allotd.kafka.internals import Link


async def test_a_link_shows_what_it_has_yet_to_send_and_drops_that_when_aborted(allotd_brokers):
    host, port = allotd_brokers.split(":")
    link = Link(host, int(port))
    await link.connect()
    await link.send(MetadataRequest([]))
    assert link.buffered() == (0, 0)
    link._writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    answer = asyncio.ensure_future(link.send(ProduceRequest(None, -1, 1000, [("none", [(0, bytes(8 << 20))])])))
    transport = link._writer.transport
    assert link.buffered()[0] > 0
    link.abort()
    with pytest.raises(asyncio.CancelledError):
        await answer
    assert (link.connected(), link.buffered(), transport.get_write_buffer_size()) == (False, (0, 0), 0)


def test_the_worker_and_the_client_use_none_of_aiokafkas_own_clients():
    package = Path(allotd.__file__).parent
    users = [path for path in package.rglob("*.py") if re.search(r"\bAIOKafka\w+", path.read_text())]
    assert [path.name for path in users if path.parent.name != "testing"] == ["internals.py"]
