"""The hooks that hold a call, and the one way in which a request is decided."""

import contextlib
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import attrs

from hookhost import Ask, Call, Denied, Finding, HookhostError, Host, Outcome, Transaction, hookimpl

from . import _messages, _people, _question, _queue, _remember
from ._book import Book, HeldCall
from ._draft import draft_of, held_call
from ._remember import Remembered
from ._request import Request, not_found, not_rememberable, require_pending, summary
from ._settings import Settings

if TYPE_CHECKING:
    from ._notify import Notifier

_log = logging.getLogger("hookhost.approval")
_MAX_VETO_REASON = 1000
# Under `approval_policy = "never"`, Codex declines a question without showing it to anybody.
_DECLINES_UNASKED = "codex"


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
        self._last_book = Book(host, settings, None)
        self._notifier: Notifier | None = None
        if settings.remember:  # With no effects, a yes to one file would cover the whole tool.
            host.enable("effects")

    @property
    def _book(self) -> Book:
        """The audit plugin is made after this one, and a reload may replace it."""
        if (audit := self._host.plugins.get("audit")) is not (book := self._last_book).audit:
            self._last_book = book = Book(self._host, self._settings, audit)
        return book

    async def waiting(self) -> list[Request]:
        """The requests that nobody has decided yet, the most urgent first."""
        return await self._host.store.read(self._book.waiting)

    async def get(self, request_id: str) -> Request | None:
        """One request as it stands now. That of a call is dropped after its deadline."""
        book = self._book
        proven = await self._host.store.read(lambda t: book.get(t, _bare(request_id)))
        return proven.request if proven else None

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
            if (was := self._book.get(transaction, _bare(request_id))) is None:
                raise not_found(request_id)
            require_pending(request := was.request)
            if approve and (why_not := self.obstacle(request, by, memberships)):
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
            self._book.decide(transaction, was, request, approve and remember)
            return request

        return await self._host.store.write(write)

    def obstacle(self, request: Request, by: str, groups: Iterable[str] = ()) -> str | None:
        """Why `decide` would not let this person approve the request, or None."""
        memberships = [groups] if isinstance(groups, str) else list(groups)
        return _people.obstacle(request, by, memberships, self._settings.aliases or {})

    async def remembered(self) -> list[Remembered]:
        """The approvals that hold for the rest of a session."""
        return await self._host.store.read(self._book.remembered)

    async def withdraw(self, request_id: str, *, by: str, channel: str = "python") -> bool:
        """End a remembered approval. Returns whether there was one."""
        book, bare = self._book, _bare(request_id)
        return await self._host.store.write(lambda t: book.withdraw(t, bare, by, channel))

    async def open_review(self, call: Call, details: Mapping[str, Any]) -> Request:
        """Queue something other than a call for a decision, under the id of `call`.

        The details are redacted, and kept with the decision for good.
        """
        draft = await draft_of(self._host, self._settings, call, "review", details)
        draft = attrs.evolve(draft, details=await self._host.redact(details))
        request = await self._host.store.write(lambda t: self._book.add(t, draft, None, call))
        await self._notify(request)
        return request

    def kept_content(self, transaction: Transaction) -> Iterator[tuple[str, Any]]:
        """Each row's id, and what it holds of a call or a review. For a search by mention."""
        return _queue.contents(transaction)

    def drop_content(self, transaction: Transaction, ids: Collection[str]) -> None:
        """Delete these rows, inside the write that records it. Their calls must ask again."""
        _queue.delete(transaction, ids)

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
        return is_open and not self.obstacle(request, call.actor, call.groups)

    async def ask(self, request: Request, call: Call, ask: Ask) -> Request:
        """From `confirm_call`, put a request to the person behind `call`, if they may decide it.

        Returns the request as it then stands. A decision made elsewhere ends the question, and so
        does a freeze, which raises `Denied`.
        """
        seconds = min(self._settings.wait, self._settings.expires)
        if not self._client_may_decide(request, call):
            return request
        answer = await _question.put(self._host, request, call, ask, seconds)
        action = None if answer is None else answer.action
        if action == "decline" and call.client.startswith(_DECLINES_UNASKED):
            call.note("client_answer", "decline")
        elif answer is not None and action in ("accept", "decline"):
            with contextlib.suppress(Denied):  # It was settled some other way.
                return await self.decide(
                    request.id,
                    approve=bool(answer) and answer.content.get("approve") is True,
                    by=call.actor,
                    groups=call.groups,
                    channel="client",
                    remember=bool(request.offer) and answer.content.get("remember") is True,
                )
        await self._host.store.read(lambda t: _question.refuse_if_frozen(self._host, call, t))
        return await self.get(request.id) or attrs.evolve(request, state="expired")

    async def _notify(self, request: Request) -> None:
        """Whatever goes wrong here, the request stands."""
        try:
            if url := self._settings.notify:
                from ._notify import Notifier

                self._notifier = self._notifier or Notifier(url)
                await self._notifier.tell(self._host, request)
        except (HookhostError, RuntimeError) as error:
            _log.warning("[approval] notify was not told of request %s. %s", request.id, error)

    def instructions(self, request: Request) -> str:
        """Sentences for the agent, on how a person can approve a waiting request."""
        return _messages.instructions(self._host, request)

    @hookimpl
    async def guarded_tools(self) -> tuple[str, ...]:
        if self._has_only_names():
            _log.warning("%s %s", _people.BY_NAME_ONLY, _people.LIST_ALIASES)
        return self._settings.tools

    def _has_only_names(self) -> bool:
        return not self._settings.self_approval and self._settings.aliases is None

    def hookhost_may_ask(self, call: Call) -> bool:
        return bool(call.approval_reasons) or self._settings.holds(call)

    @hookimpl(trylast=True)
    async def confirm_call(self, call: Call, ask: Ask) -> Literal[True] | None:
        settings, store, book = self._settings, self._host.store, self._book
        if not self.hookhost_may_ask(call):
            return None
        external = self._external.get(call.id) or _External()
        held, draft = await held_call(self._host, settings, call, external.incidental)

        def grants(transaction: Transaction) -> list[Remembered]:
            # A decision about this very call comes first: a yes is used up, and a veto holds.
            if not draft.offer or _queue.is_decided(transaction, held.digest):
                return []
            return book.covering(transaction, draft.offer)

        def look_up(transaction: Transaction) -> tuple[Request, bool]:
            _question.refuse_if_frozen(self._host, call, transaction)
            return book.request_for(transaction, held)

        if draft.offer and (covering := await store.read(grants)):
            call.note("approval", _remember.note_of(covering))
            return True
        request, is_new = await store.write(look_up)
        if request.state == "approved" and not await self._stands(request, held):
            request, is_new = await store.write(look_up)
        if is_new:
            await self._notify(request)
        # The request may be another session's, and a yes here must not be remembered for that one.
        offer = request.offer if request.offer == draft.offer else None
        shown = attrs.evolve(request, arguments=draft.arguments, effects=draft.effects, offer=offer)
        call.note("approval", summary(request))
        if external.client_asks and self._client_may_decide(request, call):
            call.note("approval", {"request": request.id, "state": "asked", "channel": "client"})
            external.questions.append(_messages.question_for_client(self._host, shown))
            return True
        if request.state == "pending":
            request = await self.ask(shown, call, ask)
            if request.state == "approved" and not await self._stands(request, held):
                raise _messages.gone(request.id)
        call.note("approval", summary(request))
        if request.state == "approved":
            return True
        if request.state == "vetoed":
            await store.write(lambda t: book.spend(t, request.id, "vetoed"))
            raise _messages.vetoed(request)
        if request.state == "expired":
            raise _messages.gone(request.id)
        raise _messages.waits(self._host, request, declined="client_answer" in call.notes)

    async def _stands(self, request: Request, held: HeldCall) -> bool:
        book, store = self._book, self._host.store
        if cause := await store.read(lambda t: book.objection(t, request.id, held)):
            await store.write(lambda transaction: book.discard(transaction, request.id, cause))
        return not cause

    @hookimpl
    async def before_run(self, call: Call) -> Any:
        if (noted := call.notes.get("approval")) is None or noted["state"] == "asked":
            return None
        book = self._book

        def spend(transaction: Transaction) -> None:
            if not book.use(transaction, call, noted):
                raise _messages.gone(noted["request"])
            transaction.durable()  # A power cut must not bring a used approval back.

        def check(transaction: Transaction) -> None:
            if not book.all_stand(transaction, noted):
                raise _messages.gone(noted["request"])

        return check if noted["state"] == "remembered" else spend

    @hookimpl
    async def after_call(self, call: Call, outcome: Outcome) -> Any:
        """A call that the client let through must not be approved for a second run."""
        noted = call.notes.get("approval", {})
        if call.external and outcome.ran and noted.get("state") == "asked":
            return lambda transaction: _queue.withdraw(transaction, noted["request"])
        return None

    @hookimpl
    async def check_health(self) -> list[Finding]:
        found = [Finding("ok", "Nothing waits for a person.")]
        if count := len(await self.waiting()):
            said = f"Waiting for a person: {count}."
            found = [Finding("warning", said, "Run `hookhost approvals`.")]
        with contextlib.suppress(HookhostError):  # The audit plugin reports a missing key.
            if ids := await self._host.store.read(self._book.unproven):
                some = ", ".join(ids[:5])
                said = f"Requests that disagree with the audit log are ignored: {some}."
                found.append(Finding("problem", said, "Find out who can write to the store."))
        if self._has_only_names():
            found.append(Finding("warning", _people.BY_NAME_ONLY, _people.LIST_ALIASES))
        return found

    @hookimpl
    async def stop(self) -> None:
        notifier, self._notifier = self._notifier, None
        if notifier:
            await notifier.close()


def _bare(request_id: str) -> str:
    plain = request_id.strip().removeprefix("urn:aevum:audit:")
    return plain if plain.isprintable() else ""
