import pytest

from allotd.engine.engine import warm_up
from tests.http.served import served


@pytest.fixture(scope="session", autouse=True)
def compiled():
    warm_up()


@pytest.fixture
async def worker():
    async with served() as leader:
        yield leader
