"""The hooks."""

import asyncio
import functools
import logging
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import attrs

from hookhost import Call, Denied, Finding, HookhostError, Host, hookimpl

if TYPE_CHECKING:
    from ._decide import Decision, Policies
    from ._files import Files

NOTE = "policy"
_MAX_NOTED = 12
_MAX_EFFECTS_ON_THE_LOOP = 32
_SKIPPED = "HOOKHOST_DEV=1: Cedar policies are skipped."
_log = logging.getLogger("hookhost.policy")


@attrs.frozen(kw_only=True)
class Settings:
    """The `[policy]` table."""

    files: tuple[Path, ...] = ()
    packs: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
    mode: Literal["enforce", "shadow"] = "enforce"

    def __attrs_post_init__(self) -> None:
        if not (self.files or self.packs):
            raise ValueError(
                'files is empty. Name at least one, such as ["org.cedar"], or set '
                'packs = ["coding"].'
            )


def need_cedarpy() -> None:
    """It is an extra, which development mode does without."""
    try:
        import cedarpy  # noqa: F401
    except ImportError as error:
        raise HookhostError(
            f"Cedar policies need the package cedarpy ({error}). Install it with: "
            f"{shlex.quote(sys.executable)} -m pip install 'cedarpy>=4.12'"
        ) from None


def follow(settings: Settings) -> "Files":
    need_cedarpy()
    from . import _packs
    from ._files import Files

    return Files(settings.files, _packs.load(settings.packs), settings.disable)


class Policy:
    """Refuses a call that the policies of `[policy]` do not permit."""

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._seen: Policies | str | None = None
        if not host.dev:
            self._current()

    @functools.cached_property
    def _files(self) -> "Files":
        return follow(self._settings)

    def _current(self) -> "Policies":
        """Raises `HookhostError` for as long as the files would stop a start."""
        policies = self._files.current()
        if policies.needs_effects:
            self._host.enable("effects")
        return policies

    @hookimpl
    async def start(self) -> None:
        if self._host.dev:
            _log.warning(_SKIPPED)
        else:
            self._announce(self._current())

    @hookimpl
    async def guarded_tools(self) -> list[str]:
        statements = [] if self._host.dev else self._current().statements
        return sorted({name for statement in statements for name in statement.tools})

    @hookimpl(tryfirst=True)
    async def describe_call(self) -> None:
        """An edit may have brought the first rule about effects. This call must have them."""
        if not (self._host.dev or "effects" in self._host.plugins):
            try:
                self._current()
            except HookhostError:
                return  # `check_call` reports it.

    async def _decide(self, policies: "Policies", call: Call, **imagined: Any) -> "Decision":
        from ._cedar import Request
        from ._decide import Decision

        request = Request(
            call.tool,
            call.arguments,
            call.actor,
            call.groups,
            call.provider,
            call.annotations,
            call.read_only,
            time.time(),
        )
        if not policies.needs_effects:
            return policies.decide(request._replace(**imagined) if imagined else request)
        if (marks := call.notes.get("marks")) is None:
            return Decision("deny", (), "The policies changed during this call. Make it again.")
        request = request._replace(**{"marks": marks, "effects": call.effects, **imagined})
        if len(call.effects) > _MAX_EFFECTS_ON_THE_LOOP or policies.on_effects.folders(
            call.effects
        ):
            inside = self._host.plugins["effects"].inside
            return await asyncio.to_thread(policies.decide, request, inside)
        return policies.decide(request)

    @hookimpl
    async def check_call(self, call: Call) -> None:
        if self._host.dev:
            return call.note(NOTE, {"decision": "skipped", "mode": "dev"})
        mode, digest = self._settings.mode, None
        deciding: Sequence[Any] = ()
        try:
            policies = self._current()
            self._announce(policies)
            verdict, deciding, message, _, reasons = await self._decide(policies, call)
            deciding, digest = deciding[:_MAX_NOTED], policies.digest
        except HookhostError as error:
            self._announce(str(error))
            verdict, message = "deny", f"No call runs until the policies are mended. {error}"
        except Exception as error:
            if mode == "enforce":
                raise
            _log.error("call %s: Cedar failed with %s.", call.id, type(error).__name__)
            verdict, message = "deny", ""
        # A note stays for good, so it holds no target: those are content.
        names, where = [s.name for s in deciding], [s.place for s in deciding]
        note = {"decision": verdict, "policies": names, "where": where}
        call.note(NOTE, {**note, "digest": digest, "mode": mode})
        if mode == "shadow":
            if verdict != "allow":
                _log.warning("call %s: shadow decision: %s %s", call.id, verdict, names)
        elif verdict == "deny":
            raise Denied(message)
        elif verdict == "approval":
            for reason in reasons:
                call.require_approval(reason)

    @hookimpl
    async def check_health(self) -> list[Finding]:
        if self._host.dev:
            return [Finding("warning", _SKIPPED, "Unset HOOKHOST_DEV.")]
        policies = self._current()
        found = [Finding("ok", f"{len(policies.statements)} policies, {policies.digest}.")]
        found += [Finding("warning", text, "Correct the policy.") for text in self._slips(policies)]
        if self._settings.mode == "shadow":
            found.append(Finding("warning", "Policies block nothing.", 'Remove mode = "shadow".'))
        if not self._host.asks and any(statement.asks for statement in policies.statements):
            message = "A policy has @approval, but no plugin can ask, so its calls are refused."
            found.append(Finding("warning", message, "Add [approval] to the config."))
        return found

    def _announce(self, state: "Policies | str") -> None:
        """Log what is wrong with the files, once for each edit."""
        if state != self._seen:
            self._seen = state
            for text in [state] if isinstance(state, str) else self._slips(state):
                _log.warning("%s", text)

    def _slips(self, policies: "Policies") -> list[str]:
        tools = self._host.tools
        return [f"{s.where}: {slip.text}." for s in policies.statements for slip in s.slips] + [
            f"{s.where}: there is no tool {name!r} now."
            for s in policies.statements
            for name in sorted(s.tools)
            if tools and name not in tools
        ]
