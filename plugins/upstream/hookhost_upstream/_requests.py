"""Answers requests on resources, prompts, completion and logging, from all the servers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any, get_args

import mcp_types as types
from mcp import MCPError

from hookhost import Denied, Host, Request

from . import _results
from ._calls import GET, READ
from ._client import Client
from ._lists import KEYS
from ._offers import Offer
from ._relay import passable
from ._resources import LISTS
from ._server import Server
from ._stream import Fault

_SECONDS = 60
_LEVELS = get_args(types.LoggingLevel)


def introduction(servers: list[Server]) -> dict[str, Any]:
    """For `describe_server`. What a server that is not up yet may come to offer counts too."""
    ours: dict[str, Any] = {}
    texts, more = [], {}
    for server in servers:
        settings, met = server.settings, server.newest
        theirs: dict[str, Any] = met.capabilities if met else {"resources": {}, "prompts": {}}
        kinds = [k for k in ("resources", "prompts") if k in theirs and getattr(settings, k)]
        for kind in kinds:
            ours.setdefault(kind, {"listChanged": True})
        if "resources" in kinds and theirs["resources"].get("subscribe"):
            ours["resources"]["subscribe"] = True
        if "logging" in theirs:
            ours["logging"] = {}
        if kinds and "completions" in theirs:
            ours["completions"] = {}
        if settings.adopted and (extensions := passable(theirs.get("extensions"))):
            ours["extensions"] = extensions
        if settings.adopted and met and met.info:
            more["serverInfo"] = met.info
        if server.fault and server.fault.needs_login:
            texts.append(f"The upstream server {server.name!r} {server.fault}.")
        for offer in filter(server.offers.trusts, server.offers.of("instructions")):
            texts.append(_heading(server) + offer.definition["text"])
    return {"capabilities": ours, "instructions": "\n\n".join(texts), **more}


def _heading(server: Server) -> str:
    if server.settings.adopted:
        return ""
    prefix = server.offers.prefix
    names = f", whose names here start with {prefix}" if prefix else ""
    return f"From the upstream server {server.name!r}{names}:\n"


def _prompts_of(servers: list[Server]) -> dict[str, tuple[Server, Offer]]:
    """Includes prompts that are held back. The first server in the config wins a shared name."""
    found: dict[str, tuple[Server, Offer]] = {}
    for server in servers:
        for offer in server.offers.of("prompt"):
            found.setdefault(offer.name, (server, offer))
    return found


class Answer:
    """Works out the answer to one request."""

    def __init__(self, host: Host, servers: list[Server], request: Request) -> None:
        self._host, self._servers, self._request = host, servers, request
        self._params = request.params

    async def give(self) -> Mapping[str, Any] | None:
        method = self._request.method
        if method in ("tools/list", "notifications/roots/list_changed"):
            await self._pass_on_roots()
            return None
        if method == "logging/setLevel":
            return await self._set_level()
        refers_to_prompt = self._params.get("ref", {}).get("type") == "ref/prompt"
        kind = GET if method.startswith("prompts/") or refers_to_prompt else READ
        if not (servers := [s for s in self._servers if _has(s, kind)]):
            return await self._lacking()
        if method not in (READ, GET):  # For those, the guards have a better answer.
            shown = await self._host.tools_for(
                self._request.caller, [server.calls.as_listed(kind) for server in servers]
            )
            names = {tool.name for tool in shown}
            servers = [s for s in servers if s.calls.own_tools[kind].name in names]
        about = self._about_prompts if kind == GET else self._about_resources
        return await about(servers)

    async def _pass_on_roots(self) -> None:
        for server in self._servers:
            with contextlib.suppress(Denied, Fault):
                if server.waits_for_roots:
                    await server.up_to_date()
                elif server.client and self._request.method != "tools/list":
                    await server.client.relay.roots.settle(server.client)

    async def _set_level(self) -> Mapping[str, Any] | None:
        """Among many clients, each server is asked for everything, and the door filters."""
        alone = self._host.peer is not None and self._host.peer.capabilities is not None
        level = self._params["level"] if alone else _LEVELS[0]
        for server in self._servers:
            with contextlib.suppress(MCPError):
                async with _asking(server) as client:
                    await server.calls.set_log_level(client, level)
        return {} if "logging" in introduction(self._servers)["capabilities"] else None

    async def _lacking(self) -> Mapping[str, Any] | None:
        """When no server offers the method: an adopted server's own error for a list, else None."""
        method, first = self._request.method, self._servers[0]
        if first.settings.adopted and first.client and method in KEYS:
            async with _asking(first) as client:
                await client.request(method, {})
            return {KEYS[method]: []}
        return None

    async def _about_prompts(self, servers: list[Server]) -> Mapping[str, Any]:
        for server in servers:
            with contextlib.suppress(Denied):
                await server.up_to_date()
        prompts, params = _prompts_of(servers), self._params
        if self._request.method == "prompts/list":
            trusted = [offer for server, offer in prompts.values() if server.offers.trusts(offer)]
            return {"prompts": [{**offer.definition, "name": offer.name} for offer in trusted]}
        name = params.get("ref", params).get("name")
        owner, offer = prompts.get(name, (servers[0] if len(servers) == 1 else None, None))
        if owner and self._request.method == GET:
            given = {k: params[k] for k in ("name", "arguments") if params.get(k) is not None}
            result = await self._request.call(owner.calls.own_tools[GET].name, given)
            return _results.as_prompt(result)
        if not (owner and offer and owner.offers.trusts(offer)):
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {name[:256]!r}.")
        return await self._complete(owner, {**params["ref"], "name": offer.own_name})

    async def _about_resources(self, servers: list[Server]) -> Mapping[str, Any]:
        method, params = self._request.method, self._params
        if method in LISTS:
            return await self._list(servers)
        server = await _owner(servers, uri := params.get("ref", params)["uri"])
        if method == READ:
            result = await self._request.call(server.calls.own_tools[READ].name, {"uri": uri})
            return _results.as_resource(result, uri)
        if method == "completion/complete":
            return await self._complete(server, params["ref"])
        async with _asking(server) as client:
            await server.resources.watch(client, uri, wanted=method == "resources/subscribe")
        return {}

    async def _list(self, servers: list[Server]) -> Mapping[str, Any]:
        """One server's pages pass as they are. The lists of several are joined into one page."""
        method, cursor = self._request.method, self._params.get("cursor")
        if len(servers) == 1 and servers[0].client is not None:
            async with _asking(servers[0]) as client:
                items, cursor = await servers[0].resources.page(client, method, cursor)
            return {KEYS[method]: items, **({} if cursor is None else {"nextCursor": cursor})}
        lists = await asyncio.gather(*(server.resources.whole(method) for server in servers))
        return {KEYS[method]: [item for items in lists for item in items]}

    async def _complete(self, server: Server, ref: Mapping[str, Any]) -> Mapping[str, Any]:
        params = {key: self._params[key] for key in ("argument", "context") if key in self._params}
        async with _asking(server) as client:
            reply = await client.request("completion/complete", {**params, "ref": ref})
        return {"completion": await self._host.redact(reply.get("completion"))}


def _has(server: Server, method: str) -> bool:
    declared = server.newest is None or method.partition("/")[0] in server.newest.capabilities
    return declared and method in server.calls.own_tools


async def _owner(servers: list[Server], uri: str) -> Server:
    """URIs pass unchanged, since results link to them. Of equal claims, the config's first wins."""
    if len(servers) == 1:
        return servers[0]
    if not any(server.resources.is_known(uri) for server in servers):
        await asyncio.gather(*(s.resources.whole(method) for s in servers for method in LISTS))
    best = max(servers, key=lambda server: server.resources.claim(uri), default=None)
    if best is None or not best.resources.claim(uri):
        raise MCPError(types.INVALID_PARAMS, "No upstream server has that resource.", {"uri": uri})
    return best


@contextlib.asynccontextmanager
async def _asking(server: Server) -> AsyncIterator[Client]:
    """The connection, for a request that no guard needs to see. Raises `MCPError`."""
    try:
        async with asyncio.timeout(_SECONDS):
            client = await server.connection()
            await client.relay.roots.settle(client)
            yield client
    except Denied as denied:
        raise MCPError(types.INTERNAL_ERROR, str(denied)) from None
    except (Fault, TimeoutError) as fault:
        if error := getattr(fault, "error", None):
            message, data = await server.redactor.redact([error.message, error.data])
            raise MCPError(error.code, message, data) from None
        why = await server.redactor.clean(str(fault) or "did not answer")
        message = f"The upstream server {server.name!r} {why}."
        raise MCPError(types.INTERNAL_ERROR, message) from None
