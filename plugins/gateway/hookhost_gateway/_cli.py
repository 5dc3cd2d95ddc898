"""`hookhost intercept before` and `after`. Any output at all becomes the call's result."""

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

import click

from hookhost import Call, Caller, Denied, HookhostError, Host, Result, hookimpl
from hookhost.cli import echo_json, pass_host

from ._wire import EXEC, MAX_BYTES, read_call, read_result, see_through

_log = logging.getLogger("hookhost.gateway")
_CLIENT = "docker-mcp-gateway"
_GATEWAY = Caller(client=_CLIENT)


class _Gateway:
    """The door's own refusals. They are made by a hook so that they leave a receipt."""

    name = "gateway"
    needs_crisis_barrier = True

    @hookimpl
    async def check_call(self, call: Call) -> None:
        if not call.tool:
            raise Denied("The gateway's message could not be read.", code="invalid_arguments")
        if call.tool.startswith("code-mode"):
            raise Denied("A code-mode script would call tools unchecked. Call each one directly.")
        if call.tool == EXEC:
            raise Denied(
                f"{EXEC} takes only `name`, another tool's exact name, and `arguments`, an "
                "object. Correct the call, or call the tool directly."
            )


def _interceptor(command: Callable[..., Any]) -> Callable[..., None]:
    with_host = pass_host(enable=["screen"], plugins=[_Gateway])(command)

    @functools.wraps(with_host)
    def invoke(**options: Any) -> None:
        if sys.stdin is None or sys.stdin.isatty():
            raise HookhostError("This command reads one JSON value. Pipe it to standard input.")
        # Before any plugin is loaded, and while a signal can still end the wait.
        with_host(data=sys.stdin.buffer.read(MAX_BYTES + 1), **options)

    return invoke


def _raise_if_fault(result: Result) -> None:
    if failed := result.meta.get("hookhost/after_call_failed"):
        raise HookhostError(f"after_call failed in {', '.join(failed)}, so the call is stopped.")
    if result.error_code in ("hook_failed", "invalid_arguments"):
        raise HookhostError(result.text)


@click.group()
def intercept() -> None:
    """Act as an exec interceptor of the Docker MCP Gateway."""


@intercept.command()
@click.option("--explain", is_flag=True, help="Give a denial as an error result, with exit 0.")
@_interceptor
async def before(host: Host, data: bytes, explain: bool) -> int:
    """Check the call on standard input.

    Allow: exit 0 and no output. Deny: exit 1. Any fault: exit 2.
    """
    try:
        outer, arguments = read_call(data)
    except ValueError as error:
        await host.intercept_call("", caller=_GATEWAY)
        raise HookhostError(f"The input is not a tool call: {error}. Send one call.") from None
    name, arguments = see_through(outer, arguments)
    caller = _GATEWAY if name == outer else Caller(client=f"{_CLIENT} via {EXEC}")
    result = await host.intercept_call(name, arguments, caller=caller)
    _raise_if_fault(result)
    if not result.is_error:
        return 0
    if explain:
        echo_json(result.to_json(), indent=None)
        return 0
    _log.error("%s", result.text)
    return 1


@intercept.command()
@_interceptor
async def after(host: Host, data: bytes) -> None:
    """Filter and record the result on standard input, and print what may leave.

    Any fault: exit 2.
    """
    try:
        given = read_result(data)
    except ValueError as error:
        unread = Result("The gateway's message could not be read.", is_error=True)
        await host.intercept_result(unread, caller=_GATEWAY)
        raise HookhostError(f"The input is not a tool result: {error}. Send one result.") from None
    failed = Result("The call ended in a protocol error.", is_error=True)
    result = await host.intercept_result(given or failed, caller=_GATEWAY)
    _raise_if_fault(result)
    if given is not None:
        echo_json(result.to_json(), indent=None)
