"""A server's questions to the person or their model, which always go out under its name."""

import asyncio
import json
import secrets
from collections.abc import Mapping
from typing import Any, Literal

import attrs
import mcp_types as types
from mcp import MCPError

from hookhost import Call, HookhostError, Peer, printable

from ._redactor import Redactor
from ._settings import Settings
from ._stream import Fault
from ._tools import without_our_meta

ELICIT, SAMPLE = "elicitation/create", "sampling/createMessage"
_MAX_QUESTION_CHARS = 2**16
_MALFORMED = "asked a question that is malformed or too long"
_UNABLE = "asked a question, which this client could not put to the person"
_TEXTS = ("text", "systemPrompt", "message")

Kind = Literal["form", "url", "sampling"]


def is_able(capabilities: Mapping[str, Any], kind: Kind) -> bool:
    if kind == "sampling":
        return "sampling" in capabilities
    modes = capabilities.get("elicitation")
    return modes is not None and kind in (modes or ["form"])  # Before modes, there were only forms.


def quoted(server: str, message: str) -> str:
    """Every line is marked, so that none can pass for our own words."""
    heading = f"The upstream server {server!r} asks (this is not a hookhost approval):"
    return "\n".join([heading, *(f"> {printable(line)}" for line in message.splitlines())])


@attrs.frozen
class Question:
    kind: Kind
    params: dict[str, Any]
    seconds: float

    @classmethod
    async def read(
        cls, server: str, settings: Settings, redactor: Redactor, method: str, given: Any
    ) -> "Question":
        """Labelled and redacted. Raises `Fault` unless it is valid, and allowed by the config."""
        is_url = isinstance(given, dict) and given.get("mode") == "url"
        kind: Kind = "sampling" if method == SAMPLE else "url" if is_url else "form"
        key = {"sampling": "sampling", "url": "url_questions"}.get(kind)
        if key and not getattr(settings, key):
            raise Fault(f"asked for what passes only with {key} = true in its table")
        try:
            params = await _redacted(redactor, without_our_meta(given))
            if kind == "sampling":
                types.CreateMessageRequestParams.model_validate(params, by_name=False)
                heading = f"This request comes from the upstream server {server!r}."
                params["systemPrompt"] = f"{heading}\n\n{params.get('systemPrompt') or ''}".strip()
                if not settings.adopted:  # To the client, "this server" is all of ours.
                    params.pop("includeContext", None)
            else:
                if is_url:  # The handshake era needs an id, and the modern one has none.
                    params.setdefault("elicitationId", secrets.token_hex(16))
                model = types.ElicitRequestURLParams if is_url else types.ElicitRequestFormParams
                model.model_validate(params, by_name=False)
                if len(json.dumps(params)) > _MAX_QUESTION_CHARS:
                    raise ValueError
                params["message"] = quoted(server, params["message"])
        except (ValueError, RecursionError, HookhostError):
            raise Fault(_MALFORMED) from None
        params.pop("task", None)
        return cls(kind, params, settings.timeout or 300 if settings.adopted else 300)

    async def put_during(self, call: Call) -> dict[str, Any]:
        if call.peer is not None:
            try:
                return await call.untimed(self.put_to(call.peer))
            except HookhostError:
                raise Fault(_UNABLE) from None
        if self.kind != "form":
            raise Fault(_UNABLE)
        try:  # A door that does not speak MCP may still ask.
            answer = await call.ask(self.params["message"], self.params["requestedSchema"])
        except HookhostError:
            raise Fault(_MALFORMED) from None
        if answer.action == "unavailable":
            raise Fault(_UNABLE)
        if answer.action == "accept":
            return {"action": "accept", "content": answer.content}
        return {"action": "decline" if answer.action == "decline" else "cancel"}

    async def put_to(self, peer: Peer) -> dict[str, Any]:
        if not is_able(peer.capabilities or {}, self.kind):
            raise Fault(_UNABLE)
        try:
            async with asyncio.timeout(self.seconds):
                return dict(
                    await peer.request(SAMPLE if self.kind == "sampling" else ELICIT, self.params)
                )
        except MCPError as error:
            raise Fault(
                f"got an error from the client: {error.message}", error=error.error
            ) from None
        except ValueError:
            raise Fault("asked a question, and the client's answer was malformed") from None
        except TimeoutError:
            if self.kind == "sampling":
                raise Fault("asked for sampling, and the client did not answer") from None
            return {"action": "cancel"}


async def _redacted(redactor: Redactor, value: Any) -> Any:
    """Only the texts, since a chance match would corrupt an image or a URL."""
    if isinstance(value, list):
        return [await _redacted(redactor, item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: await (
            redactor.redact(v) if key in _TEXTS and type(v) is str else _redacted(redactor, v)
        )
        for key, v in value.items()
    }
