"""An MCP server in front of a host. The SDK is imported only when it runs."""

import asyncio
import gc
from typing import Literal

from ._errors import HookhostError
from ._host import Host
from ._stdout import claim_stdin, claim_stdout


class Server:
    """Made by `create_server`."""

    def __init__(self, host: Host, name: str, interceptors: bool) -> None:
        self._host, self._name, self._interceptors = host, name, interceptors

    def run(self, transport: Literal["stdio"] = "stdio") -> None:
        """Start the host, serve until the client leaves or a signal comes, and stop the host.

        Standard input and output belong to the protocol from then on.
        """
        if transport != "stdio":
            raise HookhostError(f"There is no transport {transport!r}. Use 'stdio'.")
        wire = claim_stdin(), claim_stdout()
        # The SDK's import makes many objects that live for good. Collecting is wasted on them,
        # now and in every later full collection.
        gc.disable()
        try:
            from ._mcp.stdio import serve_stdio
        finally:
            gc.freeze()
            gc.enable()
        asyncio.run(serve_stdio(self._host, self._name, *wire, interceptors=self._interceptors))


def create_server(
    host: Host | None = None, *, name: str = "hookhost", interceptors: bool = False
) -> Server:
    """Make an MCP server for `host`, by default `Host.load()`. Call `run()` on it.

    With `interceptors`, it also answers the draft interceptor extension.
    """
    return Server(Host.load() if host is None else host, name, interceptors)
