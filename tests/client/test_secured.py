"""The client and the executor on a broker that wants TLS and a login, and that goes away for a while."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from allotd.client import CannotRunError, Client, Connection, HostSet, TaskSubmit
from allotd.executor import Executor
from allotd.testing.pool import ScratchPool
from tests.security.secured import PASSWORDS, secured_broker


async def test_a_secured_broker_that_restarts(tmp_path):
    with secured_broker(tmp_path) as broker, ScratchPool(broker.address, tmp_path) as pool:
        pool.start_worker()
        login = {"sasl_username": "admin", "sasl_password": PASSWORDS["admin"]}
        connection = Connection(broker.address_of("SASLTLS"), pool.name, tls_ca=tmp_path / "ca.crt", **login)
        for wrong, words in [({"sasl_password": "guess"}, "refused the login"), ({"tls_ca": None}, "not trusted")]:
            with pytest.raises(CannotRunError, match=words):
                await Client(replace(connection, tls=True, **wrong)).__aenter__()

        async with (
            asyncio.timeout(180),
            Client(connection) as client,
            Executor(connection, HostSet("h", {"cpu": 1})) as executor,
            aclosing(executor.orders()) as orders,
        ):
            task = await client.submit(TaskSubmit("t", {"cpu": 1}))
            assert (await anext(orders)).task.id == "t"
            await asyncio.to_thread(broker.stop)
            finishing = asyncio.create_task(executor.finish("t", 1, "done"))
            await asyncio.to_thread(broker.start)
            await finishing
            assert (await task.outcome()).result == "done"
            assert (await anext(orders)).reason == "FINISHED"
