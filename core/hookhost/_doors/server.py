"""An MCP server in front of a host. The SDK is imported only when it runs."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from .._host.host import Host
from .._model.errors import HookhostError
from .._runtime.signals import until_signalled
from .._runtime.streams import claim_stdin, claim_stdout


class Server:
    """Made by `create_server`."""

    def __init__(self, host: Host, name: str, interceptors: bool) -> None:
        self._host, self._name, self._interceptors = host, name, interceptors

    def run(
        self,
        transport: Literal["stdio", "http"] = "stdio",
        *,
        address: str = "127.0.0.1:8000",
        auth: bool = True,
    ) -> None:
        """Start the host, serve until a signal comes or the stdio client leaves, and stop the host.

        Args:
            transport: With `stdio`, standard input and output belong to the protocol from then on.
            address: Where `http` listens, as `HOST:PORT`.
            auth: Whether `http` wants a bearer token. It can be off on loopback only.
        """
        if transport not in ("stdio", "http"):
            raise HookhostError(f"There is no transport {transport!r}. Use 'stdio' or 'http'.")
        host, name, interceptors = self._host, self._name, self._interceptors
        if interceptors:  # Guards may then name tools that other servers run.
            host.expect_external_tools()
        if transport == "stdio":
            wire = claim_stdin(), claim_stdout()
            with long_lived():
                from .stdio import serve_stdio
            _run(host, serve_stdio(host, name, *wire, interceptors=interceptors), False)
        else:
            with long_lived():
                from .http import serve_http
            _run(host, serve_http(host, name, address, auth=auth, interceptors=interceptors), True)


async def _warn_about_the_store(host: Host) -> None:
    with contextlib.suppress(HookhostError):  # The first write will say what is wrong.
        for finding in await host.store.check():
            if finding.status != "ok":
                logging.getLogger("hookhost").warning("%s %s", finding.message, finding.fix)


def _run(host: Host, serving: Coroutine[Any, Any, None], obey_nohup: bool) -> None:
    async def run() -> None:
        warning = asyncio.create_task(_warn_about_the_store(host))
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await until_signalled(serving, obey_nohup=obey_nohup)
        finally:
            warning.cancel()
            # The loop would wait for a hook that is stuck in `asyncio.to_thread`.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

    if sys.platform == "win32":
        asyncio.run(run())
    else:
        import uvloop  # A governed call is about a tenth quicker on it.

        os.register_at_fork(after_in_child=_forget_signals)
        uvloop.run(run())


def _forget_signals() -> None:
    """A plugin's forked worker would otherwise pass the signal that ends it to the server."""
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """Imports make many objects that are never freed, so skip collecting them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def create_server(
    host: Host | None = None, *, name: str = "hookhost", interceptors: bool = False
) -> Server:
    """Make an MCP server for `host`, by default `Host.load()`. Call `run()` on it.

    With `interceptors`, it also answers the draft interceptor extension.
    """
    return Server(Host.load(follow=True) if host is None else host, name, interceptors)
