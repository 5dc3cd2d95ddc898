"""An HTTP server for the plugins' routes alone."""

import contextlib
from collections.abc import AsyncIterator

from .._config.http import HttpSettings, is_loopback
from .._host.host import Host
from .._model.errors import HookhostError

_FLUSH_TIMEOUT = 2


@contextlib.asynccontextmanager
async def serve_routes(host: Host, address: str) -> AsyncIterator[str]:
    """Start the host, and serve its plugins' routes at `HOST:PORT` with no /mcp.

    Gives the origin, such as `http://127.0.0.1:8001`. `[host.http]` applies, and `/healthz` and
    `/readyz` answer. Raises `HookhostError` if it cannot listen or the host does not start.
    """
    from .http_gate import Gate
    from .http_listener import Listener, listen

    settings: HttpSettings = host.read_settings("host.http", HttpSettings)
    with listen(address) as socket:
        bound, port = socket.getsockname()[:2]
        if host.dev and not is_loopback(bound):
            raise HookhostError("HOOKHOST_DEV=1 is for loopback only. Drop it, or use 127.0.0.1.")
        async with host:
            gate = Gate(host, settings, None, await host.routes(), bound=address, auth=True)
            listener = Listener(gate, settings.max_connections)
            async with listener.accepting(socket):
                try:
                    yield f"http://{address.rpartition(':')[0]}:{port}"
                finally:
                    gate.closing = listener.should_exit = True
                    await gate.answered(_FLUSH_TIMEOUT)
