"""Questions under MCP 2026-07-28, where asking ends the request and the client repeats it.

A question from `confirm_call` leaves only a single-use ticket, so that any replica can take the
repeat: the checks run again under the same call id, and the hook then gets its answer. A
question from a running tool keeps the tool waiting in this process, since it must run only once.
"""

import asyncio
import contextlib
import hashlib
import json
import secrets
import time
from collections.abc import Mapping
from typing import Any

import attrs
import mcp_types as types
from mcp.shared.exceptions import MCPError

from .._host.host import Host
from .._model.door import ASK_TIMEOUT, Answer, Caller, Peer, Postponed
from .._model.errors import Denied, StoreError, ToolError
from .._model.result import Result
from .._model.text import new_id
from .._model.tool import Tool
from .._store.transaction import Transaction
from .peers import plain

MAX_OPEN_QUESTIONS = 512
MAX_HOOK_QUESTIONS = 8
_TICKET_POLL = 5.0
# A stored ticket expires within one lease, and its replica renews it while the question is open.
# So an expiry that is later than that, or long past, comes from a dead replica or a wrong clock.
_TICKET_LEASE, _TICKET_GRACE = 3600.0, 60.0
_CURRENT = "expires BETWEEN ? AND ?"
_KEY = "hookhost"
Question = types.InputRequiredResult


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()


def _bounds(transaction: Transaction) -> tuple[float, float]:
    return transaction.now - _TICKET_GRACE, transaction.now + _TICKET_LEASE + _TICKET_GRACE


@attrs.define(slots=False)
class Request:
    """One `tools/call`. A repeat brings back the question's `state`, and the `responses`."""

    tool: str | Tool
    arguments: Any
    caller: Caller
    can_ask: bool
    state: str | None
    responses: Mapping[str, Any] | None

    def key(self, state: str) -> str:
        """Binds a state to this very call, so that it can be neither edited nor moved."""
        name = self.tool.name if isinstance(self.tool, Tool) else self.tool
        return digest(state, self.caller.actor, name, self.arguments or {})

    def answer(self) -> Answer:
        given = (self.responses or {}).get(_KEY)
        if isinstance(given, types.ElicitResult):
            return Answer(given.action, given.content or {})
        return Answer("cancel")


class Questions:
    """One door's open questions. With `shared`, tickets are in the store, for other replicas."""

    def __init__(self, host: Host, *, shared: bool) -> None:
        self.host, self.shared = host, shared
        self.by_call: dict[str, Exchange] = {}
        self.waiting_tools: dict[str, Exchange] = {}
        self.tickets: dict[str, asyncio.Future[None]] = {}
        self._stale: set[tuple[Any, ...]] = set()
        self._next_sweep = 0.0

    async def call(self, request: Request) -> Result | Question:
        """Start a call or, for a repeat, carry it on."""
        if request.state is None:
            return await Exchange(self, request, new_id(), {}).reply()
        if waiting := self.waiting_tools.pop(key := request.key(request.state), None):
            return await waiting.resume(request)
        reason = "This answer is used, expired or for another call. Make the call afresh."
        try:
            refuse = None if await self.claim(key) else Denied(reason, code="invalid_state")
        except StoreError as error:
            refuse = Denied(str(error), code="hook_failed")
        if refuse is not None:
            call = self.host.call
            return await call(request.tool, request.arguments, caller=request.caller, refuse=refuse)
        _, call_id, asked, answers = json.loads(request.state)
        answers[asked] = attrs.astuple(request.answer(), recurse=False)
        return await Exchange(self, request, call_id, answers).reply()

    async def claim(self, key: str) -> bool:
        """Use up a ticket. Of any number of racing claims, one succeeds."""
        sql, is_ours = "DELETE FROM hookhost_tickets WHERE id = ?", key in self.tickets

        def delete(transaction: Transaction) -> list[Any]:
            if is_ours:  # This process times it on the monotonic clock, so skip the expiry.
                return transaction.query(f"{sql} RETURNING id", (key,))
            current = f"{sql} AND {_CURRENT} RETURNING id"
            return transaction.query(current, (key, *_bounds(transaction)))

        if self.shared and not await self.host.store.write(delete):
            return False
        if (local := self.tickets.pop(key, None)) is not None:
            local.cancel()
        return self.shared or local is not None

    def issue(self, transaction: Transaction, key: str, seconds: float) -> None:
        """Store a ticket, and drop those that have looked stale and gone uncorrected for a while.

        Dropping a live one would look to its replica as if another had taken the call over.
        """
        if time.monotonic() >= self._next_sweep:
            sql = f"SELECT id, expires FROM hookhost_tickets WHERE NOT {_CURRENT}"
            stale = set(transaction.query(sql, _bounds(transaction)))
            for dead, _ in stale & self._stale:
                transaction.execute("DELETE FROM hookhost_tickets WHERE id = ?", (dead,))
            self._stale, self._next_sweep = stale, time.monotonic() + _TICKET_GRACE
        expires = transaction.now + min(seconds, _TICKET_LEASE)
        transaction.execute("INSERT INTO hookhost_tickets VALUES (?, ?)", (key, expires))

    async def keep(self, key: str, seconds: float) -> bool:
        """Keep a stored ticket valid for `seconds` more. False if it has been claimed."""
        store, seconds = self.host.store, min(seconds, _TICKET_LEASE)
        sql = "SELECT expires - ? FROM hookhost_tickets WHERE id = ?"
        rows = await store.read(lambda t: t.query(sql, (t.now, key)))
        if rows and abs(rows[0][0] - seconds) > _TICKET_GRACE / 2:
            update = "UPDATE hookhost_tickets SET expires = ? WHERE id = ?"
            await store.write(lambda t: t.execute(update, (t.now + seconds, key)))
        return bool(rows)

    def are_too_many(self) -> bool:
        return len(self.waiting_tools) + len(self.tickets) >= MAX_OPEN_QUESTIONS


class Exchange:
    """One attempt at a call, which lasts through the requests that its tool's questions take."""

    def __init__(
        self, questions: Questions, request: Request, call_id: str, answers: dict[str, Any]
    ) -> None:
        self.request = request
        """The first request, and then each repeat in turn."""
        self._questions, self._call_id, self._answers = questions, call_id, answers
        self._question: asyncio.Future[Question] = asyncio.Future()
        self._resumed = asyncio.Event()
        self._task = asyncio.create_task(self._call())

    async def _call(self) -> Result:
        request, by_call = self.request, self._questions.by_call
        caller = attrs.evolve(
            request.caller,
            ask=self._ask_for_tool if request.can_ask else request.caller.ask,
            confirm=self._ask_for_hook if request.can_ask else None,
            progress=request.caller.progress and self._progress,
            peer=request.caller.peer and _RepeatingPeer(self, request.caller.peer),
        )
        by_call[self._call_id] = self
        try:
            call = self._questions.host.call
            return await call(request.tool, request.arguments, caller=caller, call_id=self._call_id)
        finally:
            if by_call.get(self._call_id) is self:
                del by_call[self._call_id]

    async def reply(self) -> Result | Question:
        ends: list[asyncio.Future[Any]] = [self._task, self._question]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        return self._task.result() if self._task.done() else self._question.result()

    async def resume(self, request: Request) -> Result | Question:
        self.request, self._question = request, asyncio.Future()
        self._resumed.set()
        return await self.reply()

    @property
    def is_listening(self) -> bool:
        """False between a question and its repeat, when no request is open."""
        return not self._question.done()

    async def _progress(self, done: float, total: float | None, message: str | None) -> None:
        if self.request.caller.progress and self.is_listening:
            await self.request.caller.progress(done, total, message)

    async def send(self, question: Question) -> Request:
        """End the request with a running tool's question, and wait for the repeat."""
        if self._question.done() or self._questions.are_too_many():
            raise ToolError("Too many questions are open. Try again soon.", code="busy")
        question.request_state = secrets.token_urlsafe(24)
        key = self.request.key(question.request_state)
        self._questions.waiting_tools[key] = self
        self._resumed.clear()
        self._question.set_result(question)
        try:
            await self._resumed.wait()
        finally:
            self._questions.waiting_tools.pop(key, None)
        return self.request

    async def _ask_for_tool(
        self, message: str, schema: Mapping[str, Any] | None = None, *, timeout: float = ASK_TIMEOUT
    ) -> Answer:
        return (await self.send(_form(message, schema))).answer()

    async def _ask_for_hook(
        self, message: str, schema: Mapping[str, Any], *, timeout: float, reasons: tuple[str, ...]
    ) -> Answer:
        # With the reasons, so that a guard which adds one before the repeat has the hook ask again.
        if (asked := digest(message, schema, reasons)) in self._answers:
            return Answer(*self._answers[asked])
        if len(self._answers) >= MAX_HOOK_QUESTIONS or self._questions.are_too_many():
            return Answer("unavailable")
        question = _form(message, schema)
        state = json.dumps([secrets.token_urlsafe(24), self._call_id, asked, self._answers])
        question.request_state = state
        raise Postponed(lambda: self._await_repeat(question, self.request.key(state), timeout))

    async def _await_repeat(self, question: Question, key: str, timeout: float) -> bool:
        """Send a hook's question. True if a repeat took the call over, here or on a replica."""
        questions, store, loop = self._questions, self._questions.host.store, self._task.get_loop()
        try:
            if questions.shared:
                await store.write(lambda t: questions.issue(t, key, timeout))
            claimed = questions.tickets[key] = loop.create_future()
            self._question.set_result(question)
            deadline = loop.time() + timeout
            while not claimed.done() and (left := deadline - loop.time()) > 0:
                await asyncio.wait([claimed], timeout=min(left, _TICKET_POLL))
                if questions.shared and not await questions.keep(key, deadline - loop.time()):
                    return True
            return not await questions.claim(key)
        except StoreError:
            return False
        except asyncio.CancelledError:
            with contextlib.suppress(StoreError):
                if self._question.done() and not await questions.claim(key):
                    return True
            raise
        finally:
            questions.tickets.pop(key, None)


class _RepeatingPeer:
    """The client of an exchange, whichever of its requests is open."""

    is_modern = True

    def __init__(self, exchange: Exchange, first: Peer) -> None:
        self._exchange, self._first = exchange, first
        self.capabilities, self.log_level = first.capabilities, first.log_level

    @property
    def envelope(self) -> Mapping[str, str]:
        return self._first.envelope

    async def request(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any]:
        asked = {"inputRequests": {_KEY: {"method": method, "params": params}}}
        repeat = await self._exchange.send(Question.model_validate(asked, by_name=False))
        if (answer := (repeat.responses or {}).get(_KEY)) is None:
            raise MCPError(types.INVALID_REQUEST, "The client gave no answer.")
        return plain(answer)

    async def notify(self, method: str, params: Mapping[str, Any]) -> None:
        if (peer := self._exchange.request.caller.peer) and self._exchange.is_listening:
            await peer.notify(method, params)


def _form(message: str, schema: Mapping[str, Any] | None) -> Question:
    form = types.ElicitRequestFormParams(message=message, requested_schema=dict(schema or {}))
    return Question(input_requests={_KEY: types.ElicitRequest(params=form)})
