import itertools

import pytest

from support.rogue import Rogue


@pytest.fixture
def rogue(tmp_path):
    """Makes misbehaving servers: `rogue(transport, **plan)`."""
    made, numbers = [], itertools.count()

    def make(*transport, **plan):
        made.append(Rogue(tmp_path / f"rogue{next(numbers)}", *transport, **plan))
        return made[-1]

    yield make
    for server in made:
        if server.http:
            server.http.close()


@pytest.fixture(
    params=[(how, era) for how in ("stdio", "sse") for era in ("handshake", "modern")], ids="-".join
)
def server(request, rogue):
    """One server for each transport and era."""
    return rogue(request.param[0], era=request.param[1])
