"""Opens a server to the interceptor extension, whose messages a bundled plugin answers."""

from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server

from .._host.host import Host
from .._model.door import Caller, Request
from .peers import Context


def add_interceptors(
    server: Server[Any], host: Host, caller_of: Callable[[Context], Caller]
) -> None:
    async def answer(ctx: Context, _params: object) -> Any:
        request = Request(ctx.method, ctx.params or {}, caller_of(ctx), host.call)
        return await host.handle_request(request)

    host.enable("hookhost_interceptors")
    for method in ("interceptors/list", "interceptor/invoke"):
        server.add_request_handler(method, types.RequestParams, answer)
