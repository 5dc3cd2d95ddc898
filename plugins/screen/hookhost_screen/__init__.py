"""Refuses calls that speak of a personal crisis, and removes secrets from results and records."""

import asyncio
import functools
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from hookhost import Call, Denied, Host, Result, hookimpl

from ._crisis import Crisis
from ._results import redact_result
from ._search import has_names
from ._secrets import Secrets
from ._text import strings, substitute, those

if TYPE_CHECKING:
    from ._write_back.guard import Guard

__all__ = ["Screen"]

_CRISIS_MARK = "[withheld: crisis text]"
_MAX_REPLY = 3000
_LARGE = 32_768
"""Characters beyond which a search leaves the event loop."""
_leaving = ContextVar("leaving", default=False)
"""Set while a result is redacted for its reader, who may well have asked for a novel."""


def _may_write_back(tool: str, texts: list[str]) -> bool:
    """A quick test: whether a call holds the marker, or may move a file that does."""
    for text in texts:
        if "redacted" in text or "mv " in text or "cp " in text or text in ("mv", "cp"):
            return True
        if "rsync " in text or "install -" in text or ("cat " in text and ">" in text):
            return True
    return "move" in tool or "copy" in tool or "rename" in tool


@attrs.frozen
class _Settings:
    crisis: bool = True
    phrases: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    message: str = (
        "This call was stopped because it sounds as if someone may be in danger or in great pain. "
        "If that is you, you matter, and you do not have to face this alone. Please talk to "
        "someone now. If a life is at risk, call your local emergency number."
    )
    resources: tuple[str, ...] = (
        "United States and Canada: call or text 988",
        "United Kingdom and Ireland: call Samaritans on 116 123",
        "Other countries: https://findahelpline.com",
    )

    tightens: ClassVar[dict[str, Any]] = {
        **dict.fromkeys(["crisis", "phrases", "patterns"], "more"),
        **dict.fromkeys(["message", "resources"], "free"),
    }

    def __attrs_post_init__(self) -> None:
        if not self.message.strip():
            raise ValueError("message is blank. Write one, or remove the key.")
        if len("\n- ".join([self.message, *self.resources])) > _MAX_REPLY:
            raise ValueError(f"message and resources are over {_MAX_REPLY} characters together.")
        Crisis(self.phrases), Secrets(self.patterns)


class Screen:
    """The crisis barrier and secret redaction."""

    migrations = (
        """CREATE TABLE screen_shown (digest TEXT PRIMARY KEY, shown DOUBLE PRECISION NOT NULL);
        CREATE INDEX screen_shown_by_time ON screen_shown (shown)""",
    )

    def __init__(self, settings: _Settings, host: Host) -> None:
        self.message: str = settings.message
        """What a person in crisis is told."""
        self.resources: tuple[str, ...] = settings.resources
        """Where they can turn, one line each."""
        self._reply = "\n- ".join([self.message, *self.resources])
        self._crisis, self._secrets = Crisis(settings.phrases), Secrets(settings.patterns)
        self._own_patterns = bool(settings.patterns)
        self._host, self._settings = host, settings
        self._needed: tuple[object, bool] = None, False
        """A version of the config, and whether one of its plugins needs the barrier."""
        self._calm: list[str] = []
        """The arguments that were last found free of a crisis. They are redacted next."""

    @property
    def _barrier(self) -> bool:
        """Whether the barrier is on. An edit of the config may add a plugin that needs it."""
        if self._settings.crisis:
            return True
        if self._needed[0] is not (config := self._host.settings):
            plugins = self._host.plugins.values()
            self._needed = config, any(getattr(p, "needs_crisis_barrier", False) for p in plugins)
        return self._needed[1]

    @functools.cached_property
    def _write_back(self) -> "Guard":
        from ._write_back.guard import Guard  # Most processes never need it.

        return Guard(self._host, self._as_shown)

    async def _as_shown(self, text: str) -> Any:
        token = _leaving.set(True)
        try:
            return await self._host.redact(text)
        finally:
            _leaving.reset(token)

    async def _in_crisis(self, call: Call, texts: list[str]) -> bool:
        if not self._barrier:
            return False
        if sum(map(len, texts)) > _LARGE:
            return await asyncio.to_thread(self._crisis.found_in, texts)
        if not (found := self._crisis.found_in(texts)) and not call.sensitive:
            self._calm = texts
        return found

    @hookimpl(tryfirst=True)
    async def check_call(self, call: Call) -> None:
        if await self._in_crisis(call, texts := strings(call.arguments)):
            raise Denied(self._reply, code="crisis")
        if not call.read_only and _may_write_back(call.tool, texts):
            await self._write_back.check(call)

    @hookimpl(trylast=True)
    async def filter_result(self, call: Call, result: Result) -> Result | None:
        if result.is_error:
            if result.meta["hookhost/error"].get("plugin") == "screen":
                return None  # A pattern for phone numbers must not take out the helplines.
            if await self._in_crisis(call, strings(call.arguments)):
                # Something else ended the call first, and its reason may quote the arguments.
                return Result(f"{result.error_code}: {self._reply}", is_error=True)
        token = _leaving.set(True)
        try:
            clean = await redact_result(self._host, result)
        finally:
            _leaving.reset(token)
        if clean is not None and (call.ran or call.scope == "after"):
            await self._write_back.remember(call, result, clean)
        return clean

    @hookimpl(tryfirst=True)
    async def redact(self, value: Any) -> Any:
        texts = strings(value, numbers=self._own_patterns)
        if sum(map(len, texts)) > _LARGE:
            return await asyncio.to_thread(self._clean, value, texts)
        return self._clean(value, texts)

    def _clean(self, value: Any, texts: list[str]) -> Any:
        changes = self._secrets.changes(texts)
        if texts != self._calm and not _leaving.get() and self._barrier:
            changes |= dict.fromkeys(those(texts, self._crisis.found_in), _CRISIS_MARK)
        if changes:
            value = substitute(value, changes)
        if has_names(texts):
            from ._names import remove_named

            value = remove_named(value)
        return self._secrets.remove_by_keys(value) if self._own_patterns else value
