"""Questions under MCP 2026-07-28, where asking ends the request and the client repeats it.

A question from `confirm_call` leaves only a single-use ticket, so that any replica can take the
repeat: the checks run again under the same call id, and the hook then gets its answer. A
question from a running tool keeps the tool waiting in this process, since it must run only once.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from ._call import ASK_TIMEOUT, Answer, Caller
from ._errors import StoreError
from ._pipeline import Run, Stop
from ._result import Result
from ._tool import Tool

if TYPE_CHECKING:
    from ._host import Host
    from ._store import Transaction

MAX_OPEN_QUESTIONS = 512
MAX_ROUNDS = 8
_TICKET_POLL = 5.0


@attrs.frozen
class Question:
    """For the door to send. The repeat must bring `state` back with the answer."""

    message: str
    schema: Mapping[str, Any]
    state: str


class _Interrupted(BaseException):
    """Unwinds a hook whose question has gone out. `except Exception` must not catch it."""


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).hexdigest()


class Rounds:
    """One door's open questions. With `shared`, tickets are in the store, for other replicas."""

    def __init__(self, host: Host, *, shared: bool = False) -> None:
        self.host, self.shared = host, shared
        self.waiting: dict[str, tuple[_Exchange, asyncio.Future[Answer]]] = {}

    async def call(
        self,
        tool: str | Tool,
        arguments: Any,
        caller: Caller,
        *,
        can_ask: bool,
        state: str | None,
        answer: Answer,
    ) -> Result | Question:
        """Start a call, or with `state` carry one on. `answer` counts only with a valid state."""
        if state is None and not can_ask and caller.ask is None:
            return await self.host.call(tool, arguments, caller=caller)
        exchange = _Exchange(self, tool, arguments, caller)
        how: dict[str, Any] = {}
        if state is not None:
            # The key binds the state to this very call, so it can be neither edited nor moved.
            key = exchange.key(state)
            if key in self.waiting and self.waiting[key][0].run.ran:
                first, answered = self.waiting.pop(key)
                first.caller = caller
                first.question = asyncio.get_running_loop().create_future()
                if not answered.done():
                    answered.set_result(answer)
                return await first.reply()
            how["stop"] = await self._resume(key)
            if how["stop"] is None:
                _, how["call_id"], asked, exchange.answers = json.loads(state)
                exchange.answers[asked] = [answer.action, answer.content]
        relayed = attrs.evolve(
            caller,
            ask=exchange.ask if can_ask else None,
            progress=caller.progress and exchange.progress,
        )
        exchange.run = await self.host._begin(tool, arguments, relayed, **how)
        return await exchange.reply()

    async def claim(self, key: str) -> bool:
        """Use up a ticket. Of any number of racing claims, one succeeds."""

        def take(transaction: Transaction) -> bool:
            found = _has_ticket(transaction, key)
            transaction.execute("DELETE FROM hookhost_tickets WHERE id = ?", (key,))
            return found

        won = await self.host.store.write(take) if self.shared else key in self.waiting
        if won and (local := self.waiting.pop(key, None)):
            local[1].cancel()
        return won

    async def _resume(self, key: str) -> Stop | None:
        """Claim a ticket for a repeat, or say why it cannot go on."""
        try:
            if await self.claim(key):
                return None
        except StoreError as error:
            return Stop("refused", "hook_failed", str(error), "host")
        reason = "This answer is used, expired or for another call. Make the call afresh."
        return Stop("refused", "invalid_state", reason, "host")


def _has_ticket(transaction: Transaction, key: str) -> bool:
    return bool(transaction.query("SELECT 1 FROM hookhost_tickets WHERE id = ?", (key,)))


class _Exchange:
    """One call, across however many requests its questions take."""

    run: Run

    def __init__(self, rounds: Rounds, tool: str | Tool, arguments: Any, caller: Caller) -> None:
        self._rounds, self._arguments = rounds, arguments
        self._name = tool.name if isinstance(tool, Tool) else tool
        self.caller = caller
        self.answers: dict[str, list[Any]] = {}
        self.question: asyncio.Future[Question] = asyncio.get_running_loop().create_future()

    def key(self, state: str) -> str:
        return _digest(state, self.caller.actor, self._name, self._arguments or {})

    async def reply(self) -> Result | Question:
        ends: list[asyncio.Future[Any]] = [self.run.task, self.question]
        try:
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.run.cancel()
            raise
        return self.run.task.result() if self.run.task.done() else self.question.result()

    async def progress(self, done: float, total: float | None, message: str | None) -> None:
        if self.caller.progress and not self.question.done():
            await self.caller.progress(done, total, message)

    async def ask(
        self, message: str, schema: Mapping[str, Any] | None = None, *, timeout: float = ASK_TIMEOUT
    ) -> Answer:
        asked, rounds = _digest(message, schema), self._rounds
        if not self.run.ran and asked in self.answers:
            return Answer(*self.answers[asked])
        busy = self.question.done() or self.run.suspension is not None
        if busy or len(self.answers) >= MAX_ROUNDS or len(rounds.waiting) >= MAX_OPEN_QUESTIONS:
            return Answer("unavailable")
        state = json.dumps([secrets.token_urlsafe(24), self.run.call.id, asked, self.answers])
        question = Question(message, schema or {}, state)
        if not self.run.ran:
            self.run.suspension = lambda: self._await_repeat(question, timeout)
            raise _Interrupted
        try:
            return await self._send(question)
        finally:
            rounds.waiting.pop(self.key(state), None)

    def _send(self, question: Question) -> asyncio.Future[Answer]:
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._rounds.waiting[self.key(question.state)] = self, answered
        self.question.set_result(question)
        return answered

    async def _await_repeat(self, question: Question, timeout: float) -> bool:
        """Whether a repeat took the call over. If none does, this run ends it and records that."""
        rounds, key = self._rounds, self.key(question.state)
        store, loop = rounds.host.store, asyncio.get_running_loop()

        def issue(transaction: Transaction) -> None:
            transaction.execute(
                "DELETE FROM hookhost_tickets WHERE expires < ?", (transaction.now - 60,)
            )
            transaction.execute(
                "INSERT INTO hookhost_tickets VALUES (?, ?)", (key, transaction.now + timeout)
            )

        try:
            if rounds.shared:
                await store.write(issue)
            claimed, deadline = self._send(question), loop.time() + timeout
            while not claimed.done() and (left := deadline - loop.time()) > 0:
                await asyncio.wait([claimed], timeout=min(left, _TICKET_POLL))
                if rounds.shared and not await store.read(lambda t: _has_ticket(t, key)):
                    return True
            return not await rounds.claim(key)
        except StoreError:
            return False
        except asyncio.CancelledError:
            with contextlib.suppress(StoreError):
                if self.question.done() and not await rounds.claim(key):
                    return True
            raise
        finally:
            rounds.waiting.pop(key, None)
