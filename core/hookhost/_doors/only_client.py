"""The one client of the stdio door. It can be asked outside a call, and it has roots."""

import asyncio
import contextlib
import os
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import mcp_types as types
from mcp.shared.exceptions import MCPError

from .peers import Audience, Context, Session, plain, session_of

_ROOTS_SECONDS = 5.0
_MAX_ROOTS = 1000
ROOTS = "hookhost-roots"
"""The state and the key of the modern era's question for roots."""
_UNTIL_IT_SAYS: dict[str, Any] = {
    "roots": {},
    "sampling": {},
    "elicitation": {"form": {}, "url": {}},
}


class OnlyClient(Audience):
    def __init__(self) -> None:
        super().__init__()
        self.capabilities: Mapping[str, Any] = _UNTIL_IT_SAYS
        self._session: Session | None = None
        self._ready = asyncio.Event()
        self._roots: list[Any] | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._due = 0.0

    def introduce(self, first: object) -> None:
        """Read the client's first message, so that servers can be told what it is able to do."""
        params = getattr(first, "params", None) or {}
        meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
        self.is_modern = types.PROTOCOL_VERSION_META_KEY in meta
        with contextlib.suppress(ValueError):
            given = params.get("capabilities", meta.get(types.CLIENT_CAPABILITIES_META_KEY))
            self.capabilities = plain(types.ClientCapabilities.model_validate(given, by_name=False))

    def hear(self, ctx: Context) -> None:
        """Called for every message but `initialize`, before it is handled."""
        if not self._ready.is_set() and ctx.session.client_capabilities is not None:
            self._session = session_of(ctx)
            self.capabilities = plain(ctx.session.client_capabilities)
            self._ready.set()
        if ctx.method == "notifications/roots/list_changed" and self._fetching is not None:
            self._fetching.cancel()
            self._fetching = None

    def _is_for(self, session: Session, method: str, params: Mapping[str, Any]) -> bool:
        return self._ready.is_set()

    async def request(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        await self._ready.wait()
        if method == "roots/list":
            if (roots := await self._current_roots()) is None:
                raise MCPError(types.INTERNAL_ERROR, "The client has not given its roots.")
            return {"roots": roots}
        if self._session is None:
            return await super().request(method, params)
        return await self._session.request(method, params)

    async def folders(self) -> list[str]:
        """`Caller.roots`."""
        from urllib.request import url2pathname

        urls = []  # Some clients give a bare path.
        for root in await self._current_roots() or ():
            with contextlib.suppress(ValueError):
                urls.append(urlsplit(root["uri"]))
        local = [
            url for url in urls if url.scheme in ("file", "") and url.netloc in ("", "localhost")
        ]
        return [path for url in local if os.path.isabs(path := url2pathname(url.path))]

    async def _current_roots(self) -> list[Any] | None:
        """A slow client holds calls up only once, and its answer counts when it comes."""
        while self._session is not None and "roots" in self.capabilities:
            if self._fetching is None:
                self._fetching = asyncio.create_task(self._fetch(self._session))
                self._due = time.monotonic() + _ROOTS_SECONDS
            fetching = self._fetching
            if not fetching.done() and (left := self._due - time.monotonic()) > 0:
                await asyncio.wait([fetching], timeout=left)
            if self._fetching is fetching:  # Otherwise they changed again meanwhile.
                break
        return self._roots

    async def _fetch(self, session: Session) -> None:
        with contextlib.suppress(Exception):  # The earlier roots stand.
            self._roots = (await session.request("roots/list", {}))["roots"][:_MAX_ROOTS]

    def ask_for_roots(self, params: Any) -> types.InputRequiredResult | None:
        """The modern era has no notice of a change, so each call begins with this question.

        No call has started yet, so nothing waits for a client that does not come back.
        """
        if params.request_state == ROOTS:
            answer = (params.input_responses or {}).get(ROOTS)
            if isinstance(answer, types.ListRootsResult):
                self._roots = plain(answer)["roots"][:_MAX_ROOTS]
            params.request_state = params.input_responses = None
        elif params.request_state is None:
            question: Any = {ROOTS: types.ListRootsRequest()}
            return types.InputRequiredResult(input_requests=question, request_state=ROOTS)
        return None
