"""Who sees the page. Each server is the test's own, and is asked over loopback."""

import base64
import contextlib
import socket

import aiohttp
import pytest

from allotd.runtime.http.access import PageAccess
from allotd.runtime.http.server import serve
from allotd.runtime.questions.copies import Copies

EVERYWHERE, LOOPBACK = "0.0.0.0", "127.0.0.1"
PAGE = ("/", "/page.js", "/api/overview", "/api/hosts", "/api/lookup?id=a")
ALWAYS = ("/healthz", "/readyz", "/metrics")


@contextlib.asynccontextmanager
async def asking(worker, address, access):
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    async with (
        serve(address, port, worker.status, "test", access, Copies(worker.status)),
        aiohttp.ClientSession(f"http://{LOOPBACK}:{port}") as session,
    ):
        yield session


async def statuses(session, paths, **headers):
    found = set()
    for path in paths:
        async with session.get(path, headers=headers) as response:
            found.add(response.status)
    return found


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.mark.parametrize(
    ("address", "mode", "as_localhost", "by_another_name"),
    [
        (LOOPBACK, "auto", 200, 403),
        (EVERYWHERE, "auto", 403, 403),
        (EVERYWHERE, "forwarded", 200, 403),
        (EVERYWHERE, "open", 200, 200),
    ],
)
async def test_with_no_password_the_page_is_open_only_on_loopback_or_on_purpose(
    worker, address, mode, as_localhost, by_another_name
):
    async with asking(worker, address, PageAccess(mode)) as session:
        assert await statuses(session, PAGE) == {as_localhost}
        assert await statuses(session, PAGE, Host="allotd.test") == {by_another_name}
        assert await statuses(session, ALWAYS, Host="allotd.test") == {200}


async def test_a_page_that_is_off_says_how_to_turn_it_on(worker):
    async with asking(worker, EVERYWHERE, PageAccess()) as session, session.get("/") as response:
        assert "ALLOTD_PAGE_PASSWORD" in await response.text()


@pytest.mark.parametrize(("address", "mode"), [(LOOPBACK, "auto"), (EVERYWHERE, "auto"), (EVERYWHERE, "open")])
async def test_a_password_is_asked_for_wherever_one_is_set(worker, address, mode):
    async with asking(worker, address, PageAccess(mode, "sés:ame")) as session:
        assert await statuses(session, PAGE) == {401}
        for wrong in (basic("me:"), basic("sés:ame"), basic("me:sés"), "Basic", "Basic é"):
            assert await statuses(session, PAGE, Authorization=wrong) == {401}
        assert await statuses(session, PAGE, Authorization=basic("me:sés:ame"), Host="allotd.test") == {200}
        assert await statuses(session, ALWAYS) == {200}
