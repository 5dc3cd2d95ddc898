"""The hooks."""

import functools
import logging
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import attrs

from hookhost import Call, Denied, Finding, HookhostError, Host, hookimpl

if TYPE_CHECKING:
    from ._decide import Policies
    from ._files import Files

NOTE = "policy"
_MAX_NOTED = 12
_SKIPPED = "HOOKHOST_DEV=1: Cedar policies are skipped."
_log = logging.getLogger("hookhost.policy")


@attrs.frozen(kw_only=True)
class Settings:
    """The `[policy]` table."""

    files: tuple[Path, ...]
    mode: Literal["enforce", "shadow"] = "enforce"

    def __attrs_post_init__(self) -> None:
        if not self.files:
            raise ValueError('files is empty. Name at least one, such as ["org.cedar"].')


def follow(paths: Sequence[Path]) -> "Files":
    """Imports cedarpy, which is an extra and which development mode does without."""
    try:
        from ._files import Files
    except ImportError as error:
        raise HookhostError(
            f"Cedar policies need the package cedarpy ({error}). Install it with: "
            f"{shlex.quote(sys.executable)} -m pip install 'cedarpy>=4.12'"
        ) from None
    return Files(paths)


class Policy:
    """Refuses a call that the files of `[policy]` do not permit."""

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._seen: Policies | str | None = None
        if not host.dev:
            self._files.current()

    @functools.cached_property
    def _files(self) -> "Files":
        return follow(self._settings.files)

    @hookimpl
    async def start(self) -> None:
        if self._host.dev:
            _log.warning(_SKIPPED)
        else:
            self._announce(self._files.current())

    @hookimpl
    async def guarded_tools(self) -> list[str]:
        statements = [] if self._host.dev else self._files.current().statements
        return sorted({name for statement in statements for name in statement.tools})

    @hookimpl
    async def check_call(self, call: Call) -> None:
        if self._host.dev:
            return call.note(NOTE, {"decision": "skipped", "mode": "dev"})
        mode, names, digest = self._settings.mode, [], None
        try:
            policies = self._files.current()
            self._announce(policies)
            verdict, deciding, message, _ = policies.decide(call, time.time())
            names, digest = [s.name for s in deciding[:_MAX_NOTED]], policies.digest
        except HookhostError as error:
            self._announce(str(error))
            verdict, message = "deny", f"No call runs until the policies are mended. {error}"
        except Exception as error:
            if mode == "enforce":
                raise
            _log.error("call %s: Cedar failed with %s.", call.id, type(error).__name__)
            verdict, message = "deny", ""
        call.note(NOTE, {"decision": verdict, "policies": names, "digest": digest, "mode": mode})
        if mode == "shadow":
            if verdict != "allow":
                _log.warning("call %s: shadow decision: %s %s", call.id, verdict, names)
        elif verdict == "deny":
            raise Denied(message)
        elif verdict == "approval":
            for statement in deciding:  # One each, so that the person sees every one.
                call.require_approval(statement.cited("Approval is required"))

    @hookimpl
    async def check_health(self) -> list[Finding]:
        if self._host.dev:
            return [Finding("warning", _SKIPPED, "Unset HOOKHOST_DEV.")]
        policies = self._files.current()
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
        return [s.warning for s in policies.statements if s.warning] + [
            f"{s.where}: there is no tool {name!r} now."
            for s in policies.statements
            for name in sorted(s.tools)
            if tools and name not in tools
        ]
