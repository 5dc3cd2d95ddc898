"""The interceptor extension, following the draft SEP-2624 at revision 3a276064 (July 2026)."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import attrs
import mcp_types as types
import pydantic
from mcp.shared.exceptions import MCPError

from hookhost import Caller, Denied, Host, Request, Result, __version__, hookimpl

_EVENT = "tools/call"
_TIMED_OUT = -32000


class _List(types.RequestParams):
    event: str | None = None


class _Invoke(types.RequestParams):
    name: str
    event: str
    phase: str
    payload: Any
    timeout_ms: float | None = pydantic.Field(default=None, gt=0, allow_inf_nan=False)
    context: dict[str, Any] | None = None


async def _validate(host: Host, payload: Any, caller: Caller) -> dict[str, Any]:
    """A fault is a refusal too, since an invoker may be set to pass over errors."""
    params = payload.get("params", payload) if isinstance(payload, dict) else None
    if isinstance(params, dict) and isinstance(name := params.get("name"), str) and name:
        result = await host.intercept_call(name, params.get("arguments"), caller=caller)
    else:
        reason = "The payload names no tool. Send {name, arguments}, bare or under params."
        refuse = Denied(reason, code="invalid_arguments")
        result = await host.intercept_call("", caller=caller, refuse=refuse)
    if not result.is_error and "hookhost/after_call_failed" not in result.meta:
        return {"valid": True, "info": result.meta}
    messages = [{"message": result.text, "severity": "error"}]
    return {"valid": False, "severity": "error", "messages": messages, "info": result.meta}


async def _mutate(host: Host, payload: Any, caller: Caller) -> dict[str, Any]:
    wrapped = isinstance(payload, dict) and "result" in payload and "content" not in payload
    given = payload["result"] if wrapped else payload
    try:
        if isinstance(given, dict) and not given.keys() & {"content", "structuredContent"}:
            if given.get("resultType") == "input_required":  # A question; the result comes later.
                return {"modified": False, "payload": payload}
            raise ValueError("it has no content")
        result = Result.from_json(given)
    except ValueError as error:
        result = Result(f"The result is withheld, as it could not be read: {error}.", is_error=True)
    result = await host.intercept_result(result, caller=caller)
    wire = result.to_json()
    if isinstance(given, dict) and "resultType" in given:
        wire["resultType"] = "complete"
    reply = {**payload, "result": wire} if wrapped else wire
    return {"modified": reply != payload, "payload": reply}


_INTERCEPTORS = {
    "hookhost-check": ("validation", "request", _validate, "Checks and records a tool call."),
    "hookhost-filter": ("mutation", "response", _mutate, "Filters and records a tool's result."),
}


class Interceptors:
    """`serve --interceptors` turns it on."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @hookimpl
    async def describe_server(self) -> dict[str, Any]:
        ours = {"io.modelcontextprotocol/interceptors": {"supportedEvents": [_EVENT]}}
        return {"capabilities": {"extensions": ours}}

    @hookimpl(tryfirst=True)
    async def handle_request(self, request: Request) -> Mapping[str, Any] | None:
        if request.method == "interceptors/list":
            return _list(_List.model_validate(request.params, by_name=False))
        if request.method == "interceptor/invoke":
            params = _Invoke.model_validate(request.params, by_name=False)
            return await _invoke(self._host, params, request.caller)
        return None


def _list(params: _List) -> dict[str, Any]:
    listed = [
        {
            "name": name,
            "version": __version__,
            "description": description,
            "type": kind,
            "hooks": [{"events": [_EVENT], "phase": phase}],
            "mode": "active",
            "failOpen": False,
        }
        for name, (kind, phase, _, description) in _INTERCEPTORS.items()
    ]
    return {"interceptors": listed if params.event in (None, "*", _EVENT) else []}


async def _invoke(host: Host, params: _Invoke, caller: Caller) -> dict[str, Any]:
    found = _INTERCEPTORS.get(params.name)
    if found is None or (params.event, params.phase) != (_EVENT, found[1]):
        cause = "No interceptor has this name, event and phase. See interceptors/list."
        raise MCPError(types.INVALID_PARAMS, cause)
    kind, phase, handle, _ = found
    # The invoker is not the person, so it is never asked; and its word is no proof of identity.
    caller = attrs.evolve(caller, ask=None, progress=None, peer=None)
    principal = (params.context or {}).get("principal")
    if isinstance(principal, dict) and isinstance(principal.get("id"), str):
        caller = attrs.evolve(caller, client=f"{caller.client} for {principal['id']}")
    about, started = {"interceptor": params.name, "phase": phase}, time.perf_counter()
    try:
        async with asyncio.timeout(params.timeout_ms and params.timeout_ms / 1000):
            reply = await handle(host, params.payload, caller)
    except TimeoutError:
        detail = {**about, "timeoutMs": params.timeout_ms}
        raise MCPError(_TIMED_OUT, "The hooks took longer than timeoutMs.", detail) from None
    took = round((time.perf_counter() - started) * 1000)
    return {**about, "type": kind, "durationMs": took, **reply}
