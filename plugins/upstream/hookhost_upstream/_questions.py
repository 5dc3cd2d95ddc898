"""A server's questions to the person, which always go out under the server's name."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

import mcp_types as types

from hookhost import Answer, Call, HookhostError, printable

from ._stream import Fault

MAX_QUESTIONS = 32
_MAX_QUESTION_CHARS = 2**16


class Flight:
    """A call that a server is working on."""

    def __init__(self, server: str, call: Call) -> None:
        self.server, self.call = server, call
        self.landed = False
        self._asked = 0
        self._turn = asyncio.Lock()
        self._open: list[asyncio.Task[Answer]] = []

    def land(self) -> None:
        self.landed = True
        for question in self._open:
            question.cancel()

    async def ask(self, params: Any) -> dict[str, Any] | None:
        """The answer in wire form, or None if the call ended first."""
        self._asked += 1
        if self._asked > MAX_QUESTIONS:
            raise Fault(f"asked more than {MAX_QUESTIONS} questions in one call")
        try:
            form = types.ElicitRequestFormParams.model_validate(params, by_name=False)
            if len(json.dumps(params)) > _MAX_QUESTION_CHARS:
                raise ValueError
            self._open.append(question := asyncio.create_task(self._put(form)))
            try:
                await asyncio.wait([question])
            finally:
                question.cancel()
            if question.cancelled():
                return None
            answer = question.result()
        except (ValueError, RecursionError, HookhostError):
            raise Fault("asked a question that is malformed, too long or not a form") from None
        if answer.action == "unavailable":
            raise Fault("asked a question, which this client could not put to the person")
        if answer.action == "accept":
            return {"action": "accept", "content": answer.content}
        return {"action": "decline" if answer.action == "decline" else "cancel"}

    async def _put(self, form: types.ElicitRequestFormParams) -> Answer:
        # Every line is marked, so that none can pass for our own words.
        quoted = [f"> {printable(line)}" for line in form.message.splitlines()]
        heading = f"The upstream server {self.server!r} asks (this is not a hookhost approval):"
        async with self._turn:
            return await self.call.ask("\n".join([heading, *quoted]), form.requested_schema)

    async def continuation(self, reply: Mapping[str, Any]) -> dict[str, Any]:
        """What to add to the request, after an `input_required` result of the modern era."""
        requests, state = reply.get("inputRequests") or {}, reply.get("requestState")
        if not isinstance(requests, dict) or not (requests or isinstance(state, str)):
            raise Fault("sent a malformed request for input")
        answers = {}
        for key, request in requests.items():
            if not isinstance(request, dict) or request.get("method") != "elicitation/create":
                raise Fault("asked for sampling or roots, which hookhost does not pass on")
            answers[key] = await self.ask(request.get("params"))
        if not answers:
            await asyncio.sleep(0.1)  # The server only wants more time.
        more = {"inputResponses": answers or None, "requestState": state}
        return {key: value for key, value in more.items() if value is not None}


async def relay(flights: list[Flight], params: Any) -> dict[str, Any]:
    """Put a question of the handshake era, which may belong to any of these calls."""
    if len({(flight.call.actor, flight.call.session) for flight in flights}) > 1:
        raise Fault("asked while serving several callers, so whom to ask is unknown")
    for flight in flights:
        if not flight.landed and (answer := await flight.ask(params)) is not None:
            return answer
    raise Fault("asked a question outside any call")
