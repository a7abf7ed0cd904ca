import pytest

from allotd.engine.engine import warm_up
from tests.runtime.sites import kafka_site_of


@pytest.fixture(scope="session", autouse=True)
def compiled():
    warm_up()


@pytest.fixture
async def kafka(allotd_idle_pool):
    async with kafka_site_of(allotd_idle_pool) as site:
        yield site
