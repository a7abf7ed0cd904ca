import pytest

from tests.http.conftest import compiled, worker  # noqa: F401
from tests.page.browser import chromium, open_tab


@pytest.fixture(scope="session")
def browser():
    with chromium() as profile:
        yield profile


@pytest.fixture
async def tab(browser):
    async with open_tab(browser) as opened:
        yield opened
