"""Which logs are followed when there are too many, which no test's cluster could run."""

import asyncio
import contextlib
import math
from types import SimpleNamespace

import msgspec

from allotd.kubernetes.changes import Changes
from allotd.kubernetes.naming import PodName, Record
from allotd.kubernetes.objects import Pod
from allotd.kubernetes.output import Logs, PodOutput
from tests.pods.test_log_cursor import line
from tests.pods.test_reading import TASK


async def test_a_log_that_has_no_room_is_followed_until_its_first_line_and_again_when_its_pod_stops(tmp_path):
    requests, has_left = asyncio.Queue(), asyncio.Event()

    async def chunks():
        yield line(1, b"first\n")
        await asyncio.Event().wait()

    @contextlib.asynccontextmanager
    async def stream(path, query):
        requests.put_nowait((query["follow"], query.get("sinceTime")))
        yield SimpleNamespace(content=SimpleNamespace(iter_any=chunks))
        has_left.set()

    shipper = SimpleNamespace(ship=lambda _: asyncio.Future())
    logs = Logs(SimpleNamespace(stream=stream), shipper, tmp_path)
    logs.followed = 1_000
    attempt = SimpleNamespace(
        name=PodName("n", "p"), changes=Changes(), is_ending=False, finished_at=math.inf, last_outcome=None
    )
    pod = msgspec.convert({"metadata": {"uid": "u"}}, Pod)
    shipping = asyncio.create_task(PodOutput(logs, attempt, Record(TASK, 1000), pod).ship())
    async with asyncio.timeout(30):
        assert await requests.get() == ("true", None)
        await has_left.wait()
        assert logs.followed == 1_000
        attempt.is_ending = True
        attempt.changes.announce()
        assert await requests.get() == ("true", "2030-01-01T00:00:00Z")
    shipping.cancel()
    await asyncio.wait([shipping])
