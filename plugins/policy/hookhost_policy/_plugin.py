"""The hooks."""

import asyncio
import functools
import logging
import time
from typing import TYPE_CHECKING

from hookhost import Call, Caller, Denied, Finding, HookhostError, Host, Tool, hookimpl

from ._request import Decision, Request
from ._settings import Settings, follow

if TYPE_CHECKING:
    from ._decide import Policies
    from ._files import Files

NOTE = "policy"
_MAX_NOTED = 12
_WATCH_SECONDS = 2
_SKIPPED = "HOOKHOST_DEV=1: Cedar policies are skipped."
_log = logging.getLogger("hookhost.policy")


class Policy:
    """Refuses a call that the policies of `[policy]` do not permit."""

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._sound: Policies | None = None
        """The latest policies that passed every check."""
        self._fault = ""
        self._warned: set[str] = set()
        self._watch: asyncio.TimerHandle | None = None
        # A call's three hooks follow each other, so each can spare the next its work, once.
        self._described: tuple[str, Policies] | None = None
        self._permitted: tuple[str, str | None, tuple[str, ...]] | None = None
        if not host.dev:
            self._current()

    @functools.cached_property
    def _files(self) -> "Files":
        return follow(self._settings)

    def _current(self) -> "Policies":
        """Raises `HookhostError` for as long as the files would stop a start."""
        try:
            if (policies := self._files.current()) is not self._sound:
                self._admit(policies)
        except HookhostError as error:
            if self._sound and self._fault != str(error):
                _log.warning("%s", error)
            self._fault = str(error)
            raise
        self._fault = ""
        return policies

    def _latest_sound(self) -> "Policies":
        """A broken edit shows nothing that was hidden. `check_call` reports it."""
        try:
            return self._current()
        except HookhostError:
            assert self._sound
            return self._sound

    def _admit(self, policies: "Policies") -> None:
        if before := self._sound:
            # A tool that has gone since the start is not the fault of this edit.
            self._check_tools(policies, accepted=before.tools)
        if policies.needs_effects:
            self._host.enable("effects")
        self._sound, self._warned = policies, set()
        self._described = self._permitted = None
        if before:
            self._warn(policies, validate=True)
            if policies.digest != before.digest and self._settings.mode == "enforce":
                self._host.replace_tools(self, [])  # Has clients ask which tools they see now.

    def _check_tools(self, policies: "Policies", accepted: frozenset[str] = frozenset()) -> None:
        if not all(map(self._host.may_have_tool, policies.tools - accepted)):
            from ._validate import unknown_tools

            found = (
                s.about(slip) for s in policies.statements for slip in unknown_tools(s, self._host)
            )
            raise HookhostError(" ".join(found))

    def _warn(self, policies: "Policies", *, validate: bool) -> None:
        # A pack's author has validated it, and that would slow every start.
        own = [s for s in policies.statements if not s.source.pack]
        found = [(s, slip) for s in policies.statements for slip in s.slips]
        if validate and any(s.tree["conditions"] for s in own):
            from . import _validate

            found += [
                pair for pair in _validate.validate(own, self._host) if pair[1].level != "note"
            ]
        texts = [s.about(slip) for s, slip in found] + policies.widening()
        for text in dict.fromkeys(texts):
            if text not in self._warned:
                self._warned.add(text)
                _log.warning("%s", text)

    @hookimpl
    async def start(self) -> None:
        if self._host.dev:
            return _log.warning(_SKIPPED)
        self._warn(self._current(), validate=False)
        self._look_for_an_edit()

    def _look_for_an_edit(self) -> None:
        """A client that cannot see a tool will make no call by which we would notice."""
        self._watch = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._look_for_an_edit)
        self._latest_sound()

    @hookimpl
    async def stop(self) -> None:
        if self._watch:
            self._watch.cancel()

    @hookimpl
    async def guarded_tools(self) -> list[str]:
        if self._host.dev:
            return []
        self._check_tools(policies := self._current())
        self._warn(policies, validate=True)
        return sorted(policies.tools)

    @hookimpl
    async def filter_tools(self, caller: Caller, tools: list[Tool]) -> list[Tool]:
        permitted, self._permitted = self._permitted, None
        if len(tools) == 1 and permitted == (tools[0].name, caller.actor, caller.groups):
            return tools
        if self._host.dev or self._settings.mode == "shadow":
            return tools
        policies = self._latest_sound()
        return [tool for tool in tools if not self._hides(policies, caller, tool)]

    def _hides(self, policies: "Policies", caller: Caller, tool: Tool) -> bool:
        providers = [self._host.provider_of(tool.name) or "door"]
        if self._host.tools.get(tool.name) is not tool:  # A door's own, or a copy of the host's.
            providers.append("door")
        asked = (Request.of_tool(tool, by, caller.actor or "", caller.groups) for by in providers)
        return all(map(policies.hiding.hides, asked))

    @hookimpl(tryfirst=True)
    async def describe_call(self, call: Call) -> None:
        """An edit may have brought the first rule about effects. This call must have them."""
        if not (self._host.dev or (self._sound and self._sound.needs_effects)):
            try:
                self._described = call.id, self._current()
            except HookhostError:  # `check_call` reports it.
                self._described = None

    async def _decide(self, policies: "Policies", request: Request) -> Decision:
        if policies.needs_effects and request.marks is None:
            return Decision("deny", (), "The policies changed during this call. Make it again.")
        if policies.names_effects and policies.on_effects.may_take_long(request.effects):
            inside = self._host.plugins["effects"].inside
            return await asyncio.to_thread(policies.decide, request, inside)
        return policies.decide(request)

    @hookimpl
    async def check_call(self, call: Call) -> None:
        if self._host.dev:
            return call.note(NOTE, {"decision": "skipped", "mode": "dev"})
        mode, digest = self._settings.mode, None
        described, self._described = self._described, None
        try:
            policies = described[1] if described and described[0] == call.id else self._current()
            digest = policies.digest
            decision = await self._decide(policies, Request.of_call(call, time.time()))
        except HookhostError as error:
            decision = Decision("deny", (), f"No call runs until the policies are mended. {error}")
        except Exception as error:
            if mode == "enforce":
                raise
            _log.error("call %s: Cedar failed with %s.", call.id, type(error).__name__)
            decision = Decision("deny", (), "")
        # A note stays for good, so it holds no target: those are content.
        verdict, deciding = decision.verdict, decision.policies[:_MAX_NOTED]
        names = [s.name for s in deciding]
        call.note(NOTE, {"decision": verdict, "policies": names, "digest": digest, "mode": mode})
        if verdict != "allow" and deciding:
            call.note("policy_lines", [s.place for s in deciding])
        if mode == "shadow":
            if verdict != "allow":
                _log.warning("call %s: shadow decision: %s %s", call.id, verdict, names)
        elif verdict == "deny":
            raise Denied(decision.message)
        else:
            self._permitted = call.tool, call.actor, call.groups
            for reason in decision.reasons:
                call.require_approval(reason)

    @hookimpl
    async def check_health(self) -> list[Finding]:
        if self._host.dev:
            return [Finding("warning", _SKIPPED, "Unset HOOKHOST_DEV.")]
        policies = self._current()
        from ._validate import validate

        found = [Finding("ok", f"{len(policies.statements)} policies, {policies.digest}.")]
        for statement, slip in validate(policies.statements, self._host):
            # The start has reported a fatal one.
            if slip.level in ("finding", "foreign"):
                about = statement.about(slip), "Correct the policy."
                found.append(Finding("problem" if slip.level == "finding" else "warning", *about))
        found += [
            Finding("warning", text, "Decide which you mean.") for text in policies.widening()
        ]
        if self._settings.mode == "shadow":
            found.append(Finding("warning", "Policies block nothing.", 'Remove mode = "shadow".'))
        if not self._host.asks and any(statement.asks for statement in policies.statements):
            message = "A policy has @approval, but no plugin can ask, so its calls are refused."
            found.append(Finding("warning", message, "Add [approval] to the config."))
        return found
