import pytest

from support.context import open_memory


@pytest.fixture
async def memory():
    """In memory, for what no database engine can change."""
    async with open_memory() as opened:
        yield opened


@pytest.fixture
async def stored(store_location):
    """On each database engine."""
    async with open_memory(store_location) as opened:
        yield opened
