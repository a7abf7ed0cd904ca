import pytest

from tests.http.served import served
from tests.runtime.conftest import compiled  # noqa: F401


@pytest.fixture
async def worker():
    async with served() as leader:
        yield leader
