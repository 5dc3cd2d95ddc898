"""Carries a server's own requests and notifications to the right client, or to none."""

import asyncio
import contextlib
import functools
import json
import time
from collections.abc import Callable, Mapping
from typing import Any

import mcp_types as types

from hookhost import Call, Host, Peer

from . import _tracing
from ._flight import MAX_QUESTIONS, Flight, Outbox
from ._questions import ELICIT, SAMPLE, Question, is_able
from ._redactor import Redactor
from ._roots import Roots
from ._settings import Settings
from ._stream import TOOLS_CHANGED, Fault

PROMPTS_CHANGED = "notifications/prompts/list_changed"
_NEEDS = {
    "notifications/resources/list_changed": "resources",
    "notifications/resources/updated": "resources",
    "notifications/elicitation/complete": "url_questions",
}
"""The setting that lets each of these notifications pass."""
_LOG = "notifications/message"
_MAX_PROGRESS = 10_000
_MAX_NOTICE = 2**16
_LATE_SECONDS = 60
_ANYTHING: dict[str, Any] = {"sampling": {}, "elicitation": {"form": {}, "url": {}}}


class Relay:
    """One connection's. `outdated` is called when the tools or prompts may have changed."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        host: Host,
        redactor: Redactor,
        outdated: Callable[[], None],
    ) -> None:
        self._name, self._settings, self._redactor, self.outdated = (
            name,
            settings,
            redactor,
            outdated,
        )
        self.host, peer = host, host.peer
        self.attributes = _tracing.of_server(name, settings)
        """What spans say of the server."""
        self._only = peer if peer is not None and peer.capabilities is not None else None
        """The door's one client, if it has only one."""
        folder = settings.folder(host.folder_of(f"upstream.{name}"))
        self.roots = Roots(settings, folder, self._only)
        self._outbox = Outbox(functools.partial(self._send, peer))
        self._last_seen: dict[str, float] = {}
        """When each actor last called, for those that a late log message could be about."""
        self._open_questions = 0

    def capabilities(self, peer: Peer | None = None) -> dict[str, Any]:
        """What the server is told that its client can do: never more than the config allows."""
        settings, peer = self._settings, peer or self._only
        theirs = _ANYTHING if peer is None or peer.capabilities is None else peer.capabilities
        ours: dict[str, Any] = {"roots": {"listChanged": True}} if self.roots.are_passed else {}
        modes: dict[str, Any] = {}
        if is_able(theirs, "form") or not settings.adopted:
            modes["form"] = {}
        if is_able(theirs, "url") and settings.url_questions:
            modes["url"] = {}
        if modes:
            ours["elicitation"] = modes
        if is_able(theirs, "sampling") and settings.sampling:
            ours["sampling"] = theirs["sampling"]
        if settings.adopted and (extensions := passable(theirs.get("extensions"))):
            ours["extensions"] = extensions
        return ours

    def flight(self, call: Call) -> Flight:
        if self._only is None:
            now = self._last_seen[call.actor] = time.monotonic()
            seen = self._last_seen.items()
            self._last_seen = {actor: at for actor, at in seen if now - at < _LATE_SECONDS}
        return Flight(call, functools.partial(self._send, call.peer))

    def notice(
        self, method: str, params: Mapping[str, Any], flights: Mapping[object, Flight]
    ) -> None:
        if method == TOOLS_CHANGED or (method == PROMPTS_CHANGED and self._settings.prompts):
            self.outdated()
        elif method == "notifications/progress":
            with contextlib.suppress(ValueError):
                report = types.ProgressNotificationParams.model_validate(params, by_name=False)
                if flight := flights.get(report.progress_token):
                    # Dropped and not cut, since half a secret would get past the redact hooks.
                    text = report.message if len(report.message or "") <= _MAX_PROGRESS else None
                    flight.call.progress(report.progress, report.total, text)
        elif len(json.dumps(params)) > _MAX_NOTICE:
            return
        elif method == _LOG:
            self._outbox_for_log(list(flights.values())).put(method, params)
        elif method in _NEEDS and getattr(self._settings, _NEEDS[method]):
            self._outbox.put(method, params)

    def _outbox_for_log(self, flights: list[Flight]) -> Outbox:
        """A log message does not say whose call it is about, which may even have ended."""
        flying = [flight for flight in flights if not flight.landed]
        if flying and _have_one_caller(flights) and len(self._last_seen) <= 1:
            return flying[-1].outbox
        return self._outbox  # A door with many clients drops it.

    async def _send(self, peer: Peer | None, method: str, params: Mapping[str, Any]) -> None:
        if peer is None:
            return
        kept = {key: item for key, item in params.items() if key != "_meta"}
        if method == _LOG:
            types.LoggingMessageNotificationParams.model_validate(kept, by_name=False)
            kept = dict(await self._redactor.redact(kept))
            if not self._settings.adopted:
                kept["logger"] = "/".join(filter(None, [self._name, kept.get("logger")]))
        await peer.notify(method, kept)

    async def answer(self, method: Any, params: Any, flights: list[Flight]) -> dict[str, Any]:
        """A request of the server's, which may belong to any of these calls. Raises `Fault`."""
        if method == "roots/list":
            return await self.roots.answer()
        if method not in (ELICIT, SAMPLE):
            unknown = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
            raise Fault("asked for something that hookhost does not pass on", error=unknown)
        question = await Question.read(self._name, self._settings, self._redactor, method, params)
        if not _have_one_caller(flights):
            raise Fault("asked while serving several callers, so whom to ask is unknown")
        for flight in flights:
            if not flight.landed and (answer := await flight.ask(question.put_during)) is not None:
                return answer
        if not (self._only and self._settings.adopted) or self._open_questions >= MAX_QUESTIONS:
            raise Fault("asked a question outside any call")
        self._open_questions += 1
        try:
            return await question.put_to(self._only)
        finally:
            self._open_questions -= 1

    async def continuation(self, flight: Flight, reply: Mapping[str, Any]) -> dict[str, Any]:
        """What to add to the request, after an `input_required` result of the modern era."""
        requests, state = reply.get("inputRequests") or {}, reply.get("requestState")
        sound = isinstance(requests, dict) and all(isinstance(r, dict) for r in requests.values())
        if not (sound and (requests or isinstance(state, str))):
            raise Fault("sent a malformed request for input")
        answers = {
            key: await self.answer(request.get("method"), request.get("params"), [flight])
            for key, request in requests.items()
        }
        if not answers:
            await asyncio.sleep(0.1)  # The server only wants more time.
        more = {"inputResponses": answers or None, "requestState": state}
        return {key: value for key, value in more.items() if value is not None}


def _have_one_caller(flights: list[Flight]) -> bool:
    return len({(flight.call.actor, flight.call.session) for flight in flights}) <= 1


def passable(extensions: Mapping[str, Any] | None) -> dict[str, Any]:
    """MCP Apps needs only tools and resources. Other extensions have methods that no guard sees."""
    return {k: v for k, v in (extensions or {}).items() if k == "io.modelcontextprotocol/ui"}
