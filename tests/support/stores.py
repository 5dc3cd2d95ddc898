"""A fixture for tests that must hold on every database engine."""

import pytest


@pytest.fixture(params=["sqlite"])
def store_location(request, home):
    """A value for `[host] store` that names a new, empty store."""
    return str(home / "hookhost.db")
