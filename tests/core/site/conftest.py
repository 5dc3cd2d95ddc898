import importlib.util

import pytest

from support import need
from support.sites import site  # noqa: F401


@pytest.fixture(autouse=True)
def _cedar():
    need(importlib.util.find_spec("cedarpy"), "cedarpy")
