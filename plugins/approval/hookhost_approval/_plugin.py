"""The hooks that hold a call, and the one way in which a request is decided."""

import asyncio
import contextlib
import hashlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

import attrs

from hookhost import (
    Ask,
    Call,
    Denied,
    Finding,
    HookhostError,
    Host,
    Outcome,
    Transaction,
    hookimpl,
    new_id,
)

from . import _queue
from ._queue import Request
from ._show import MAX_ARGUMENTS, fit, lay_out, list_effects
from ._terminal import terminal_account, terminal_command

_POLL = 0.25
_MAX_REASONS, _REASON_ROOM = 32, 2000
# Under `approval_policy = "never"`, Codex declines a question without showing it to anybody.
_DECLINES_UNASKED = "codex"
# Some clients accept a form that has no fields without showing it to anybody.
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve", "default": True}},
}


@attrs.frozen(kw_only=True)
class Settings:
    """The `[approval]` table."""

    tools: tuple[str, ...] = ()
    writes: bool = False
    approvers: tuple[str, ...] = ()
    self_approval: bool = True
    expires: float = attrs.field(
        default=900, validator=[attrs.validators.gt(0), attrs.validators.le(_queue.MAX_LIFETIME)]
    )
    wait: float = attrs.field(default=120, validator=attrs.validators.ge(0))
    max_waiting: int = attrs.field(default=100, validator=attrs.validators.gt(0))


@attrs.frozen
class _External:
    """What a door has said about a call whose tool somebody else runs."""

    client_asks: bool = False
    incidental: Collection[str] = ()
    questions: list[str] = attrs.Factory(list)


class Approval:
    """The plugin. Reach it as `host.plugins["approval"]`."""

    migrations = (_queue.SCHEMA,)

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._account: str | None = None
        self._external: dict[str, _External] = {}

    async def waiting(self) -> list[Request]:
        """The requests that nobody has decided yet, the most urgent first."""
        return await self._host.store.read(_queue.waiting)

    async def get(self, request_id: str) -> Request | None:
        """One request as it stands now. That of a call is dropped after its deadline."""
        return await self._host.store.read(lambda t: _queue.get(t, _bare(request_id)))

    async def decide(
        self,
        request_id: str,
        *,
        approve: bool,
        by: str,
        groups: Iterable[str] = (),
        channel: str = "python",
    ) -> Request:
        """Approve or veto a request for the person `by`, whom the caller vouches for.

        Raises `Denied` with the code `not_found`, `already_decided` or `not_an_approver`.
        """
        if not isinstance(approve, bool) or not (by and isinstance(by, str)):
            raise HookhostError("`approve` must be True or False, and `by` somebody's name.")
        memberships = [groups] if isinstance(groups, str) else list(groups)

        def write(transaction: Transaction) -> Request:
            if (request := _queue.get(transaction, _bare(request_id))) is None:
                raise not_found(request_id)
            _queue.insist_pending(request)
            if approve and (obstacle := _queue.obstacle(request, by, memberships)):
                raise Denied(obstacle, code="not_an_approver")
            request = attrs.evolve(
                request,
                state="approved" if approve else "vetoed",
                decided_by=by,
                decided_at=_queue.stamp(transaction.now),
                channel=channel,
            )
            _queue.save(transaction, request)
            self._record(transaction, request)
            return request

        return await self._host.store.write(write)

    async def open_review(self, call: Call, details: Mapping[str, Any]) -> Request:
        """Queue something other than a call for a decision, under the id of `call`.

        The details are redacted, and kept with the decision for good.
        """
        draft = attrs.evolve(
            await self._draft(call, "review", details), details=await self._host.redact(details)
        )
        return await self._host.store.write(lambda t: self._add(t, draft, None))

    @contextlib.contextmanager
    def external_call(
        self, call_id: str, *, client_asks: bool = False, incidental: Collection[str] = ()
    ) -> Iterator[list[str]]:
        """For a door, around `begin_call`. Yields a list that gets the question, if there is one.

        Args:
            client_asks: The client will put that question to the person, and run the tool only on
                a yes. The call then begins as `asked`, and no approval is recorded.
            incidental: Arguments that may differ when an approved call is repeated.
        """
        self._external[call_id] = external = _External(client_asks, incidental)
        try:
            yield external.questions
        finally:
            del self._external[call_id]

    def _client_may_decide(self, request: Request, call: Call) -> bool:
        is_open = request.state == "pending" and self._settings.wait > 0
        return is_open and not _queue.obstacle(request, call.actor, call.groups)

    async def ask(self, request: Request, call: Call, ask: Ask) -> Request:
        """From `confirm_call`, put a request to the person behind `call`, if they may decide it.

        Returns the request as it then stands. A decision made elsewhere ends the question.
        """
        seconds = min(self._settings.wait, self._settings.expires)
        if not self._client_may_decide(request, call):
            return request
        question = f"{request.describe()}\nApprove?"
        # A pattern that spans lines could match from one argument to a later one, and so hide
        # those between. The terminal shows the lines as they were redacted one by one.
        if (await self._host.redact(question)).count("\n") != question.count("\n"):
            return request
        with contextlib.suppress(TimeoutError, Denied):  # Both: it was settled some other way.
            async with asyncio.timeout(None) as interruption:
                watcher = asyncio.create_task(self._watch(request.id, interruption))
                try:
                    answer = await ask(question, _FORM, timeout=seconds)
                finally:
                    watcher.cancel()
            if answer.action == "decline" and call.client.startswith(_DECLINES_UNASKED):
                call.note("client_answer", "decline")
            elif answer.action in ("accept", "decline"):
                return await self.decide(
                    request.id,
                    approve=bool(answer) and answer.content.get("approve") is True,
                    by=call.actor,
                    groups=call.groups,
                    channel="client",
                )
        return await self.get(request.id) or attrs.evolve(request, state="expired")

    async def _watch(self, request_id: str, interruption: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(_POLL)
            with contextlib.suppress(HookhostError):
                request = await self.get(request_id)
                if request is None or request.state != "pending":
                    return interruption.reschedule(0)

    def instructions(self, request: Request) -> str:
        """Sentences for the agent, on how a person can approve a waiting request."""
        if self._host.store.in_memory:
            return "The store is in memory, so only a client that can ask the person will do."
        who = "the person" if request.self_approval else "somebody other than the requester"
        if request.approvers:
            who += f" (a member of {' or '.join(request.approvers)})"
        return (
            f"Ask {who} to run this in their own terminal before {request.deadline}, and do not "
            f"run it yourself:\n{terminal_command(self._host, 'approve', request.id)}"
        )

    @hookimpl
    async def guarded_tools(self) -> tuple[str, ...]:
        return self._settings.tools

    @hookimpl(trylast=True)
    async def confirm_call(self, call: Call, ask: Ask) -> Literal[True] | None:
        if not self._gates(call):
            return None
        draft = await self._draft(call, "call", call.arguments)
        # With the rules, so that a request made under a laxer config is not taken for ours.
        rules = sorted(draft.approvers), draft.self_approval
        # Two reasons can read alike once they are redacted or cut, so those count in full.
        unseen = sorted(set(call.approval_reasons) - set(draft.reasons))
        # The same words can mean other files in another folder, or once a link has changed.
        effects = sorted({str(effect) for effect in call.effects})
        external = self._external.get(call.id) or _External()
        arguments = {k: v for k, v in call.arguments.items() if k not in external.incidental}
        same_call = json.dumps(
            [call.actor, call.tool, arguments, rules, *unseen, *effects], sort_keys=True
        )
        digest = hashlib.sha256(same_call.encode()).hexdigest()
        kept = attrs.evolve(draft, arguments=None, effects=()) if call.sensitive else draft
        request = await self._host.store.write(lambda t: self._request_for(t, kept, digest))
        call.note("approval", _summary(request))
        shown = attrs.evolve(request, arguments=draft.arguments, effects=draft.effects)
        if external.client_asks and self._client_may_decide(request, call):
            call.note("approval", {"request": request.id, "state": "asked", "channel": "client"})
            external.questions.append(self._question_for_client(shown))
            return True
        request = await self.ask(shown, call, ask)
        call.note("approval", _summary(request))
        if request.state == "approved":
            return True
        if request.state == "vetoed":
            await self._host.store.write(lambda t: self._spend(t, request.id, "vetoed"))
            raise Denied(f"{request.decided_by} vetoed this call. Do not repeat it unasked.")
        if request.state == "expired":
            raise _gone(request.id)
        why = "".join(f" Reason: {reason}" for reason in request.reasons)
        if "client_answer" in call.notes:
            why += (
                "\nThe client declined, perhaps without asking. If the person said no, stop here."
            )
        raise Denied(
            f"A person must approve this call, which has not run. It waits as request "
            f"{request.id}; repeat it unchanged once it is approved.{why}\n"
            f"{self.instructions(request)}",
            code="approval_required",
        )

    def _question_for_client(self, request: Request) -> str:
        """The client shows the arguments itself. With nobody there, it shows this to the model."""
        return "\n".join(
            [
                "hookhost: a person must approve this call.",
                *(f"Reason: {reason}" for reason in request.reasons),
                *(f"Effect: {effect}" for effect in request.effects),
                f"If nobody can answer here, the call waits. {self.instructions(request)}",
            ]
        )

    @hookimpl
    async def before_run(self, call: Call) -> Any:
        if (noted := call.notes.get("approval")) is None or noted["state"] == "asked":
            return None

        def spend(transaction: Transaction) -> None:
            if not self._spend(transaction, noted["request"], "approved"):
                raise _gone(noted["request"])
            transaction.durable()  # A power cut must not bring a used approval back.

        return spend

    @hookimpl
    async def after_call(self, call: Call, outcome: Outcome) -> Any:
        """A call that the client let through must not be approved for a second run."""
        if call.external and outcome.ran and call.notes.get("approval", {}).get("state") == "asked":
            return lambda transaction: _queue.withdraw(
                transaction, call.notes["approval"]["request"]
            )
        return None

    @hookimpl
    async def check_health(self) -> list[Finding]:
        if count := len(await self.waiting()):
            return [
                Finding("warning", f"Waiting for a person: {count}.", "Run `hookhost approvals`.")
            ]
        return [Finding("ok", "Nothing waits for a person.")]

    def _gates(self, call: Call) -> bool:
        return (
            bool(call.approval_reasons)
            or (self._settings.writes and not call.read_only)
            or any(fnmatchcase(call.tool, glob) for glob in self._settings.tools)
        )

    async def _draft(
        self, call: Call, kind: Literal["call", "review"], arguments: Mapping[str, Any]
    ) -> Request:
        if len(arguments) > MAX_ARGUMENTS:
            raise Denied(
                f"A person must approve this call, and cannot be shown more than {MAX_ARGUMENTS} "
                "arguments. Send fewer."
            )
        if len(call.approval_reasons) > _MAX_REASONS:
            raise Denied(f"A person cannot be shown more than {_MAX_REASONS} reasons to approve.")
        redact = self._host.redact
        reasons = await redact(call.approval_reasons if kind == "call" else [])
        self._account = self._account or (await asyncio.to_thread(terminal_account))[0]
        return Request(
            id=call.id,
            kind=kind,
            state="pending",
            actor=call.actor,
            account=self._account if call.actor == self._host.actor else None,
            tool=call.tool,
            arguments=await redact(await asyncio.to_thread(lay_out, await redact(arguments))),
            reasons=[fit(reason, _REASON_ROOM) for reason in reasons],
            effects=await self._effect_lines(call) if kind == "call" and call.effects else (),
            approvers=self._settings.approvers,
            self_approval=self._settings.self_approval,
            deadline="",
        )

    async def _effect_lines(self, call: Call) -> list[str]:
        targets = await self._host.redact([effect.target for effect in call.effects])
        both = await self._host.redact(call.arguments), call.arguments
        return list_effects([effect.kind for effect in call.effects], targets, *both)

    def _request_for(self, transaction: Transaction, draft: Request, digest: str) -> Request:
        """The request for a call. One that lacks any of its reasons counts only as a veto."""
        found = _queue.for_call(transaction, draft.id, digest, self._settings.expires)
        for request in found:
            if request.state == "vetoed" or set(draft.reasons) <= set(request.reasons):
                return request
        for request in found:
            if request.state == "pending":
                _queue.expire(transaction, request.id)
        # Never the old id, which a person may be about to approve for the old reasons.
        if _queue.get(transaction, draft.id):
            draft = attrs.evolve(draft, id=new_id())
        return self._add(transaction, draft, digest)

    def _add(self, transaction: Transaction, draft: Request, digest: str | None) -> Request:
        settings = self._settings
        return _queue.add(transaction, draft, digest, settings.expires, settings.max_waiting)

    def _spend(self, transaction: Transaction, request_id: str, state: str) -> bool:
        return _queue.spend(transaction, request_id, state, self._settings.expires)

    def _record(self, transaction: Transaction, request: Request) -> None:
        if audit := self._host.plugins.get("audit"):
            about = {"kind": request.kind, "tool": request.tool, "requester": request.actor}
            audit.append(
                transaction,
                f"approval.{request.state}",
                _summary(request) | about,
                actor=request.decided_by,
            )


def not_found(request_id: str) -> Denied:
    return Denied(
        f"There is no request {request_id[:80]!r} in this store; it may have expired. `hookhost "
        "approvals` lists those that wait. Use the same --config as the server.",
        code="not_found",
    )


def _gone(request_id: str) -> Denied:
    return Denied(
        f"Request {request_id} has expired, or another call has used its approval. This call did "
        "not run. Repeat it to ask anew.",
        code="approval_required",
    )


def _bare(request_id: str) -> str:
    plain = request_id.strip().removeprefix("urn:aevum:audit:")
    return plain if plain.isprintable() else ""


def _summary(request: Request) -> dict[str, Any]:
    fields = attrs.asdict(request)
    named = ("state", "decided_by", "decided_at", "channel")
    return {"request": request.id} | {name: fields[name] for name in named if fields[name]}
