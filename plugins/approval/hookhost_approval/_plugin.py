"""The hooks that hold a call, and the one way in which a request is decided."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal

import attrs

from hookhost import Ask, Call, Denied, Finding, HookhostError, Host, Outcome, Transaction, hookimpl

from . import _queue, _remember, _words
from ._draft import digest_of, draft_of
from ._remember import Remembered
from ._request import Request, insist_pending, not_found, not_rememberable, obstacle, summary
from ._settings import Settings

_POLL = 0.25
_MAX_VETO_REASON = 1000
# Under `approval_policy = "never"`, Codex declines a question without showing it to anybody.
_DECLINES_UNASKED = "codex"
# Some clients accept a form that has no fields without showing it to anybody.
_APPROVE = {"approve": {"type": "boolean", "title": "Approve", "default": True}}
_REMEMBER = {
    "remember": {"type": "boolean", "title": "Remember for this session", "default": False}
}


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
        self._external: dict[str, _External] = {}
        if settings.remember:  # With no effects, a yes to one file would cover the whole tool.
            host.enable("effects")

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
        remember: bool = False,
        reason: str | None = None,
    ) -> Request:
        """Approve or veto a request for the person `by`, whom the caller vouches for.

        With `remember`, a yes lasts for the session, as the request's `offer` says. The `reason`
        for a veto is told to the model. Raises `Denied` with the code `not_found`,
        `already_decided`, `not_an_approver` or `not_rememberable`.
        """
        if not isinstance(approve, bool) or not (by and isinstance(by, str)):
            raise HookhostError("`approve` must be True or False, and `by` somebody's name.")
        if len(reason or "") > _MAX_VETO_REASON:
            raise HookhostError(f"The reason is over {_MAX_VETO_REASON} characters. Shorten it.")
        veto_reason = await self._host.redact(reason) if reason and not approve else None
        memberships = [groups] if isinstance(groups, str) else list(groups)

        def write(transaction: Transaction) -> Request:
            if (request := _queue.get(transaction, _bare(request_id))) is None:
                raise not_found(request_id)
            insist_pending(request)
            if approve and (why_not := obstacle(request, by, memberships)):
                raise Denied(why_not, code="not_an_approver")
            if approve and remember and not request.offer:
                raise not_rememberable(request)
            request = attrs.evolve(
                request,
                veto_reason=veto_reason,
                state="approved" if approve else "vetoed",
                decided_by=by,
                decided_at=_queue.stamp(transaction.now),
                channel=channel,
            )
            _queue.save(transaction, request)
            data = summary(request) | {
                "kind": request.kind,
                "tool": request.tool,
                "requester": request.actor,
            }
            if lasting := approve and remember and request.offer:
                data["remembered"] = {"session": lasting["session"], "seconds": lasting["seconds"]}
            decision = self._record(transaction, request.state, data, by)
            if lasting:
                _remember.add(transaction, request, decision)
            return request

        return await self._host.store.write(write)

    def obstacle(self, request: Request, by: str, groups: Iterable[str] = ()) -> str | None:
        """Why `decide` would not let this person approve the request, or None."""
        return obstacle(request, by, [groups] if isinstance(groups, str) else list(groups))

    async def remembered(self) -> list[Remembered]:
        """The approvals that hold for the rest of a session."""
        return await self._host.store.read(_remember.in_force)

    async def withdraw(self, request_id: str, *, by: str, channel: str = "python") -> bool:
        """End a remembered approval. Returns whether there was one."""

        def write(transaction: Transaction) -> bool:
            if grant := _remember.remove(transaction, _bare(request_id)):
                _queue.withdraw(transaction, grant.id)
                data = {"request": grant.id, "tool": grant.tool, "requester": grant.actor}
                self._record(transaction, "withdrawn", data | {"channel": channel}, by)
                transaction.durable()
            return grant is not None

        return await self._host.store.write(write)

    async def open_review(self, call: Call, details: Mapping[str, Any]) -> Request:
        """Queue something other than a call for a decision, under the id of `call`.

        The details are redacted, and kept with the decision for good.
        """
        draft = await draft_of(self._host, self._settings, call, "review", details)
        draft = attrs.evolve(draft, details=await self._host.redact(details))
        limits = self._settings.expires, self._settings.max_waiting
        return await self._host.store.write(lambda t: _queue.add(t, draft, None, *limits))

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
        return is_open and not obstacle(request, call.actor, call.groups)

    async def ask(self, request: Request, call: Call, ask: Ask) -> Request:
        """From `confirm_call`, put a request to the person behind `call`, if they may decide it.

        Returns the request as it then stands. A decision made elsewhere ends the question.
        """
        seconds = min(self._settings.wait, self._settings.expires)
        if not self._client_may_decide(request, call):
            return request
        question = f"{request.describe()}\nApprove?"
        form = {"type": "object", "properties": _APPROVE | (_REMEMBER if request.offer else {})}
        # A pattern that spans lines could match from one argument to a later one, and so hide
        # those between. The terminal shows the lines as they were redacted one by one.
        if (await self._host.redact(question)).count("\n") != question.count("\n"):
            return request
        with contextlib.suppress(TimeoutError, Denied):  # Both: it was settled some other way.
            async with asyncio.timeout(None) as interruption:
                watcher = asyncio.create_task(self._watch(request.id, interruption))
                try:
                    answer = await ask(question, form, timeout=seconds)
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
                    remember=bool(request.offer) and answer.content.get("remember") is True,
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
        return _words.instructions(self._host, request)

    @hookimpl
    async def guarded_tools(self) -> tuple[str, ...]:
        return self._settings.tools

    @hookimpl(trylast=True)
    async def confirm_call(self, call: Call, ask: Ask) -> Literal[True] | None:
        settings, store = self._settings, self._host.store
        if not (call.approval_reasons or settings.holds(call)):
            return None
        draft = await draft_of(self._host, settings, call, "call", call.arguments)
        external = self._external.get(call.id) or _External()
        digest = digest_of(call, draft, external.incidental)
        kept = attrs.evolve(draft, arguments=None, effects=()) if call.sensitive else draft

        def look_up(transaction: Transaction) -> Request | list[Remembered]:
            # A decision about this very call comes first: a yes is used up, and a veto holds.
            grants = _remember.covering(transaction, draft.offer) if draft.offer else []
            if grants and not _queue.is_decided(transaction, digest):
                return grants
            limits = settings.expires, settings.max_waiting
            return _queue.request_for(transaction, kept, digest, *limits)

        if isinstance(request := await store.write(look_up), list):
            call.note("approval", _remember.note_of(request))
            return True
        call.note("approval", summary(request))
        # The request may be another session's, and a yes here must not be remembered for that one.
        offer = request.offer if request.offer == draft.offer else None
        shown = attrs.evolve(request, arguments=draft.arguments, effects=draft.effects, offer=offer)
        if external.client_asks and self._client_may_decide(request, call):
            call.note("approval", {"request": request.id, "state": "asked", "channel": "client"})
            external.questions.append(_words.question_for_client(self._host, shown))
            return True
        request = await self.ask(shown, call, ask)
        call.note("approval", summary(request))
        if request.state == "approved":
            return True
        if request.state == "vetoed":
            await store.write(lambda t: self._spend(t, request.id, "vetoed"))
            raise _words.vetoed(request)
        if request.state == "expired":
            raise _words.gone(request.id)
        raise _words.waits(self._host, request, declined="client_answer" in call.notes)

    @hookimpl
    async def before_run(self, call: Call) -> Any:
        if (noted := call.notes.get("approval")) is None or noted["state"] == "asked":
            return None

        def spend(transaction: Transaction) -> None:
            if not self._spend(transaction, noted["request"], "approved"):
                raise _words.gone(noted["request"])
            transaction.durable()  # A power cut must not bring a used approval back.

        def check(transaction: Transaction) -> None:
            if not _remember.all_stand(transaction, noted):
                raise _words.gone(noted["request"])

        return check if noted["state"] == "remembered" else spend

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

    def _spend(self, transaction: Transaction, request_id: str, state: str) -> bool:
        return _queue.spend(transaction, request_id, state, self._settings.expires)

    def _record(
        self, transaction: Transaction, what: str, data: dict[str, Any], by: str
    ) -> str | None:
        audit = self._host.plugins.get("audit")
        return audit.append(transaction, f"approval.{what}", data, actor=by) if audit else None


def _bare(request_id: str) -> str:
    plain = request_id.strip().removeprefix("urn:aevum:audit:")
    return plain if plain.isprintable() else ""
