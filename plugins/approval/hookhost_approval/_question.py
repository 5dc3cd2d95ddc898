"""Puts a request to the person in their client."""

import asyncio
import contextlib
from typing import Any

from hookhost import Answer, Ask, Call, Denied, HookhostError, Host, Transaction

from . import _queue
from ._request import Request

_POLL = 0.25
# Some clients accept a form that has no fields without showing it to anybody.
_APPROVE = {"approve": {"type": "boolean", "title": "Approve", "default": True}}
_REMEMBER = {
    "remember": {"type": "boolean", "title": "Remember for this session", "default": False}
}


def refuse_if_frozen(host: Host, call: Call, transaction: Transaction) -> None:
    if freeze := host.plugins.get("hookhost_freeze"):
        freeze.check(transaction, call)


async def put(host: Host, request: Request, call: Call, ask: Ask, seconds: float) -> Answer | None:
    """None if it could not be asked, or a freeze or a decision made elsewhere has ended it."""

    def is_open(transaction: Transaction) -> bool:
        with contextlib.suppress(Denied):
            refuse_if_frozen(host, call, transaction)
            row = _queue.get(transaction, request.id)
            return row is not None and row.request.state == "pending"
        return False

    async def watch(interruption: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(_POLL)
            with contextlib.suppress(HookhostError):
                if not await host.store.read(is_open):
                    return interruption.reschedule(0)

    question = f"{request.describe()}\nApprove?"
    form: Any = {"type": "object", "properties": _APPROVE | (_REMEMBER if request.offer else {})}
    # A pattern that spans lines could match from one argument to a later one, and so hide
    # those between. The terminal shows the lines as they were redacted one by one.
    if (await host.redact(question)).count("\n") != question.count("\n"):
        return None
    if not await host.store.read(is_open):
        return None
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(None) as interruption:
            watcher = asyncio.create_task(watch(interruption))
            try:
                return await ask(question, form, timeout=seconds)
            finally:
                watcher.cancel()
    return None
