"""The hooks."""

import asyncio
import functools
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from hookhost import Call, Caller, Denied, Finding, HookhostError, Host, Tool, hookimpl

from ._request import Decision, Request
from ._sets import NOTE, PolicySet, sets_of
from ._settings import Settings

if TYPE_CHECKING:
    from ._decide import Policies

_MAX_NOTED = 12
_WATCH_SECONDS = 2
_SKIPPED = "HOOKHOST_DEV=1: Cedar policies are skipped."
_log = logging.getLogger("hookhost.policy")


class Policy:
    """Refuses a call that the site's policies, or those of `[policy]`, do not permit."""

    def __init__(self, settings: Settings, host: Host) -> None:
        self._host, self._all = host, sets_of(host, settings)
        self._sets = [] if host.dev else self._all
        self._enforced = [each for each in self._sets if each.enforced]
        self._watch: asyncio.TimerHandle | None = None
        # A call's hooks run one after another. Each leaves its result for the next to use once.
        self._described: tuple[str, dict[PolicySet, Policies]] | None = None
        self._permitted: tuple[str, str | None, tuple[str, ...]] | None = None
        for each in self._sets:
            each.on_edit = functools.partial(self._edited, each)
            each.current()

    def _edited(self, edited: PolicySet) -> None:
        self._described = self._permitted = None
        if edited.enforced:
            self._let_the_site_ask(edited)
            self._host.replace_tools(self, [])  # Has clients ask which tools they see now.

    def _let_the_site_ask(self, each: PolicySet) -> None:
        """A site's `@approval` rule must reach a person on machines with no `[approval]` too."""
        host, rules = self._host, each.valid.statements if each.site and each.valid else ()
        # Ask for it even if it is on, so that it stays on when an edit removes its table.
        others_ask = set(host.hooks["confirm_call"]) - {"approval"}
        is_settled = others_ask or "approval" in host.settings.disable
        if each.enforced and not is_settled and any(rule.asks for rule in rules):
            host.enable("approval")

    def limiting_groups(self) -> frozenset[str]:
        """The groups whose members some enforced policy treats worse than others."""
        return frozenset().union(*(each.latest_valid().limiting_groups for each in self._enforced))

    @hookimpl
    async def start(self) -> None:
        if self._host.dev:
            return _log.warning(_SKIPPED)
        for each in self._sets:
            each.warn(each.current(), validate=False)
            self._let_the_site_ask(each)
        self._look_for_an_edit()

    def _look_for_an_edit(self) -> None:
        """A client that cannot see a tool will make no call by which we would notice."""
        self._watch = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._look_for_an_edit)
        for each in self._sets:
            each.latest_valid()

    @hookimpl
    async def stop(self) -> None:
        if self._watch:
            self._watch.cancel()

    @hookimpl
    async def guarded_tools(self) -> list[str]:
        for each in self._sets:
            each.check_tools(policies := each.current())
            each.warn(policies, validate=True)
        return [name for own in self._sets if not own.site for name in sorted(own.current().tools)]

    @hookimpl
    async def filter_tools(self, caller: Caller, tools: list[Tool]) -> list[Tool]:
        permitted, self._permitted = self._permitted, None
        if len(tools) == 1 and permitted == (tools[0].name, caller.actor, caller.groups):
            return tools
        provider_of, known = self._host.provider_of, self._host.tools
        for each in self._enforced:
            hides = each.latest_valid().hiding.hides
            for who in each.identities(caller.actor or "", caller.groups):
                tools = [
                    tool
                    for tool in tools
                    if not hides(tool, provider_of(tool.name) or "door", *who)
                    # It may be a door's own. One that is not listed is left to `check_call`.
                    or (
                        known.get(tool.name) is not tool
                        and not (tool.listed and hides(tool, "door", *who))
                    )
                ]
        return tools

    @hookimpl(tryfirst=True)
    async def describe_call(self, call: Call) -> None:
        """An edit may have brought the first rule about effects. This call must have them."""
        found = {}
        for each in self._sets:
            if each.valid and each.valid.needs_effects:
                return
            try:
                found[each] = each.current()
            except HookhostError:  # `check_call` reports it.
                continue
        self._described = call.id, found

    @hookimpl
    async def check_call(self, call: Call) -> None:
        if self._host.dev:
            return call.note(NOTE, {"decision": "skipped", "mode": "dev"})
        described, self._described = self._described, None
        known = described[1] if described and described[0] == call.id else {}
        request = Request.of_call(call, time.time())
        refusal: Decision | None = None
        reasons: list[str] = []
        for each in self._sets:  # All of them, so that the receipt has each one's decision.
            decision = await self._judge(each, known.get(each), call, request)
            if each.enforced:
                reasons += decision.reasons
                refusal = refusal or (decision if decision.verdict == "deny" else None)
        if refusal:
            raise Denied(refusal.message)
        self._permitted = call.tool, call.actor, call.groups
        for reason in reasons:
            call.require_approval(reason)

    async def _judge(
        self, each: PolicySet, policies: "Policies | None", call: Call, request: Request
    ) -> Decision:
        try:
            policies = policies or each.current()
            decision = await each.decide(policies, request)
        except HookhostError as error:
            decision = Decision("deny", (), f"No call runs until the policies are fixed. {error}")
        except Exception as error:
            if each.enforced:
                raise
            _log.error("call %s: Cedar failed with %s.", call.id, type(error).__name__)
            decision = Decision("deny", (), "")
        if policies and policies is not each.recorded:
            await each.record(policies)
        # A note stays for good, so it holds no target: those are content.
        verdict, deciding = decision.verdict, decision.policies[:_MAX_NOTED]
        names, digest = [s.name for s in deciding], policies and policies.digest
        mode = each.settings.mode
        call.note(
            each.note, {"decision": verdict, "policies": names, "digest": digest, "mode": mode}
        )
        if verdict != "allow" and deciding:
            call.note(f"{each.note}_lines", [s.place for s in deciding])
        if verdict != "allow" and not each.enforced:
            whose = " of the site" if each.site else ""
            _log.warning("call %s: shadow decision%s: %s %s", call.id, whose, verdict, names)
        return decision

    @hookimpl
    async def check_ready(self) -> None:
        for each in self._enforced:
            each.current()

    @hookimpl
    async def check_health(self) -> list[Finding]:
        if self._host.dev:
            return [Finding("warning", _SKIPPED, "Unset HOOKHOST_DEV.")]
        return [finding for each in self._sets for finding in self._health_of(each)]

    def _health_of(self, each: PolicySet) -> Iterator[Finding]:
        policies, whose = each.current(), f" of the site config {each.site}" if each.site else ""
        from ._validate import validate

        yield Finding("ok", f"{len(policies.statements)} policies{whose}, {policies.digest}.")
        for statement, flaw in validate(policies.statements, self._host, of_a_site=bool(each.site)):
            # The start has reported a fatal one.
            if flaw.level in ("finding", "foreign"):
                fix = "Tell the site's administrator." if each.site else "Correct the policy."
                is_problem = flaw.level == "finding" and not each.site
                yield Finding("problem" if is_problem else "warning", statement.about(flaw), fix)
        for text in policies.widening():
            yield Finding("warning", text, "Decide which you mean.")
        if not each.enforced:
            yield Finding("warning", f"Policies{whose} block nothing.", 'Remove mode = "shadow".')
        if not self._host.asks and any(statement.asks for statement in policies.statements):
            message = "A policy has @approval, but no plugin can ask, so its calls are refused."
            yield Finding("warning", message, "Add [approval] to the config.")
        if len(self._sets) > 1 and all(s.forbids for s in policies.on_calls.statements):
            message = f"The policies{whose} permit nothing, and each set must permit a call."
            yield Finding("warning", message, "Add: permit (principal, action, resource);")
