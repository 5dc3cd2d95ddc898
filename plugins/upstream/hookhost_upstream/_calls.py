"""Sends one server the calls that guards have let through: of tools, resources and prompts.

Reading a resource and getting a prompt are unlisted tools, so that they take the one pipeline.
"""

import contextlib
import shlex
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import mcp_types as types
from mcp.shared import inbound

from hookhost import Call, Denied, Result, Tool, ToolError

from . import _paths, _results
from ._client import Client
from ._offers import Offer, label
from ._questions import quoted
from ._stream import Fault
from ._tools import Handler, named_tool

if TYPE_CHECKING:
    from ._server import Server

READ, GET = "resources/read", "prompts/get"
_TEXT = {"type": "string"}
_ARGUMENTS: dict[str, dict[str, Any]] = {
    READ: {"uri": _TEXT},
    GET: {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": _TEXT}},
}
_OURS = ("hookhost/", "io.modelcontextprotocol/", "progressToken")


class Calls:
    def __init__(self, server: "Server") -> None:
        self._server, settings = server, server.settings
        self.own_tools: dict[str, Tool] = {}
        """By method."""
        if settings.resources:
            self.own_tools[READ] = self._own_tool(READ, self._read, listed=False)
        if settings.prompts:
            self.own_tools[GET] = self._own_tool(GET, self._get, listed=False)
        self._log_level: str | None = None
        self._judged: weakref.WeakKeyDictionary[Call, list[str]] = weakref.WeakKeyDictionary()

    def _own_tool(self, method: str, handler: Handler, *, listed: bool) -> Tool:
        name, settings = self._server.name, self._server.settings
        arguments = _ARGUMENTS[method]
        schema = {"type": "object", "properties": arguments, "required": list(arguments)[:1]}
        return named_tool(
            settings.own_tool(name, method),
            handler,
            input_schema={**schema, "additionalProperties": False},
            read_only=True,
            listed=listed,
            timeout=settings.timeout,
        )

    def as_listed(self, method: str) -> Tool:
        """For asking the guards whether a caller may see the resources, or the prompts."""
        return self._own_tool(method, self._read, listed=True)

    async def admit(self, call: Call) -> None:
        """Raise `Denied` unless the call may be sent."""
        server = self._server
        await server.up_to_date()
        if call.tool == server.settings.own_tool(server.name, READ) and READ in self.own_tools:
            await server.connection()
        elif GET in self.own_tools and call.tool == self.own_tools[GET].name:
            self._check(self._prompt(call.arguments.get("name", "")))
        else:
            self._check(server.offers.current.get(call.tool))

    def _prompt(self, name: str) -> Offer:
        offer = self._server.offers.current.get(label("prompt", name))
        if offer is None and self._server.client is None:
            raise self._server.unavailable()
        if offer is None:
            raise Denied(f"There is no prompt {name[:256]!r}.", code="invalid_arguments")
        return offer

    def _check(self, offer: Offer | None) -> None:
        server, offers = self._server, self._server.offers
        if offer is not None and offers.has_changed(offer):
            raise Denied(
                f"The upstream server {server.name!r} has changed the definition of {offer.name}. "
                f"A person must see the difference and run `hookhost upstream accept "
                f"{shlex.quote(server.name)}`.",
                code="tool_changed",
            )
        if offer is None and server.client is None:
            raise server.unavailable()
        now = offer and offers.current.get(label(offer.kind, offer.name))
        # Two versions that both match the pin differ only where the config lets them.
        if offer is None or now is None or offers.has_changed(now):
            raise Denied("The tool changed during the call. List the tools.", code="tool_changed")
        if server.client is None or server.client.stream.ended or not offers.trusts(offer):
            raise server.unavailable()

    async def resolve_path(self, call: Call, path: str) -> str | None:
        client = await self._ready(call)
        roots = client.relay.roots
        if not roots.is_filesystem:
            return None
        self._judged.setdefault(call, roots.folders)
        return _paths.among(path, roots.folders)

    async def _ready(self, call: Call) -> Client:
        """The connection, once the server goes by the client's roots."""
        client = await self._server.connection()
        try:
            await client.relay.roots.settle(client)
        except Fault as fault:
            why = await self._server.redactor.clean(str(fault))
            raise self._server.unavailable(fault, why) from None
        if self._judged.get(call, client.relay.roots.folders) != client.relay.roots.folders:
            raise Denied("The client's roots changed while the call waited. Call again.")
        return client

    async def set_log_level(self, client: Client, level: str) -> None:
        self._log_level = level
        if not client.modern and "logging" in client.capabilities:
            with contextlib.suppress(Fault):  # The door filters as well.
                await client.request("logging/setLevel", {"level": level})

    async def resume(self, client: Client) -> None:
        """Tell a new connection what the last one had been told."""
        if self._log_level is not None:
            await self.set_log_level(client, self._log_level)

    async def call_tool(self, offer: Offer, arguments: dict[str, Any], call: Call) -> Result:
        assert offer.tool is not None
        params = {"name": offer.own_name, "arguments": arguments}
        headers = inbound.mcp_param_headers(offer.tool.mirrored, arguments)
        result = await self._send("tools/call", params, call, _results.of_tool, offer, headers)
        self._server.resources.note_links(result)
        return result

    async def _read(self, arguments: dict[str, Any], call: Call) -> Result:
        return await self._send(READ, arguments, call, _results.of_resource)

    async def _get(self, arguments: dict[str, Any], call: Call) -> Result:
        offer = self._prompt(arguments["name"])
        params = {**arguments, "name": offer.own_name}
        return await self._send(GET, params, call, _results.of_prompt, offer)

    async def _send(
        self,
        method: str,
        params: dict[str, Any],
        call: Call,
        read: Callable[[dict[str, Any]], Result],
        offer: Offer | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Result:
        server, may_repeat = self._server, True
        if server.settings.adopted:
            params["_meta"] = {k: v for k, v in call.meta.items() if not k.startswith(_OURS)}
        while True:
            client = await self._ready(call)
            if (level := call.meta.get(types.LOG_LEVEL_META_KEY)) not in (None, self._log_level):
                await self.set_log_level(client, level)
            if offer is not None:  # Again, since those waits and a commit follow the last hook.
                self._check(offer)
            try:
                reply = await client.call(method, params, client.relay.flight(call), headers or {})
                failed = reply.get("isError") is True
                return read(server.redactor.hide(reply, only_tokens=not failed))
            except Fault as fault:
                if not (fault.reconnects and may_repeat):
                    return await self._failure(method, fault)
                may_repeat = False

    async def _failure(self, method: str, fault: Fault) -> Result:
        server, error = self._server, fault.error
        opens_urls = error is not None and error.code == types.URL_ELICITATION_REQUIRED
        as_it_is = server.settings.adopted or method != "tools/call"
        if error is not None and (server.settings.url_questions if opens_urls else as_it_is):
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                data = server.redactor.hide(error.data)
                for question in data["elicitations"] if opens_urls else ():
                    question["message"] = quoted(server.name, question["message"])
                return _results.of_error(error.code, server.redactor.hide(error.message), data)
        why = await server.redactor.clean(str(fault))
        if not fault.sent:
            raise server.unavailable(fault, why)
        text = (
            f"The upstream server {server.name!r} {why}. The call may have had an effect, and was "
            "not sent again."
        )
        if fault.retry_after is None:
            raise ToolError(text, code="upstream_error")
        text += f" It asks for a pause of {fault.retry_after:g} s."
        detail = {"code": "upstream_error", "retry_after": fault.retry_after}
        return Result(f"upstream_error: {text}", is_error=True, meta={"hookhost/error": detail})
