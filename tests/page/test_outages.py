"""The page of a real worker on a real broker, when either goes away. The broker's test must be the last."""

import asyncio
import signal

import pytest

from allotd.broker import Broker
from allotd.testing import ScratchPool
from tests.page.browser import open_tab
from tests.runtime.messages import host, task

CHECKS = "/api/worker"  # counting these saves timing anything on a loaded machine


@pytest.fixture(scope="module")
def broker():
    with Broker() as started:
        yield started


@pytest.fixture(scope="module")
def pool(broker, tmp_path_factory):
    pool = ScratchPool(broker.address, tmp_path_factory.mktemp("outages"))
    password = tmp_path_factory.mktemp("secrets") / "password"
    password.write_bytes(b"\xef\xbb\xbfsesame\r\n")  # as an editor on Windows saves it
    pool.start_worker("--page-password-file", str(password))
    pool.start_worker("--takeover", "10m", env={"ALLOTD_PAGE_PASSWORD": "sesame"}, wait=False)
    pool.send(host("oak", 2), task("a"))
    yield pool
    for worker in pool.workers:
        worker.kill()


async def open_page(tab, worker):
    assert worker.get("/")[0] == 401
    await tab.go(f"http://me:sesame@{worker.http}/")
    await tab.text("totals", "50%")
    await tab.text("worker", "round")
    await until_all_is_well(tab)


async def until_all_is_well(tab):
    await tab.until("document.getElementById('trouble').hidden && document.body.innerText.includes('caught up')")


async def warning(tab, cause):
    """Also checks that it came within a few of the page's checks of the worker, which are 2 s apart."""
    await tab.value("0")
    before = len(tab.requests)
    await tab.until(f"document.getElementById('trouble').innerText.includes('{cause}')")
    assert sum(CHECKS in url for url in tab.requests[before:]) <= 4
    header = await tab.value("document.querySelector('header').innerText")
    assert "caught up" not in header and "lead" not in header
    assert await tab.value("getComputedStyle(document.querySelector('.tile b')).opacity") != "1"
    return await tab.value("document.getElementById('trouble').innerText")


async def test_a_leader_that_is_stopped_is_noticed(tab, pool):
    leader = pool.workers[0]
    await open_page(tab, leader)
    leader.process.send_signal(signal.SIGSTOP)
    try:
        assert "What you see is from" in await warning(tab, "the worker does not answer")
    finally:
        leader.process.send_signal(signal.SIGCONT)
    await until_all_is_well(tab)


async def test_a_broker_that_is_gone_is_noticed_by_a_leader_and_by_a_standby(tab, browser, pool, broker):
    leader, standby = pool.workers
    standby.wait_until_ready()
    await open_page(tab, leader)
    async with open_tab(browser) as second:
        await open_page(second, standby)
        broker.kill()
        warnings = await asyncio.gather(*(warning(page, "has not heard from Kafka") for page in (tab, second)))
    assert all("What you see is from" in text for text in warnings)
