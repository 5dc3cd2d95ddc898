"""Makes what a server says fit to show: without our secrets, redacted, and not too long."""

import collections
from typing import Any

from hookhost import HookhostError, Host, printable

from ._settings import Settings

_MAX_COMPLAINT = 2000


class Redactor:
    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._secrets = settings.secrets(host.config_variables)
        self.tokens: collections.deque[str] = collections.deque(maxlen=8)
        """The latest OAuth tokens that the server has been sent."""

    def hide(self, value: Any, *, only_tokens: bool = False) -> Any:
        secrets = [*self.tokens, *(() if only_tokens else self._secrets)]
        return _without(value, secrets) if secrets else value

    async def redact(self, value: Any) -> Any:
        """Raises `HookhostError` if a redact hook fails."""
        return await self._host.redact(self.hide(value))

    async def clean(self, text: str, *, keep_end: bool = False) -> str:
        """Text to quote in a message. It is cut last, since half a secret would not be found."""
        try:
            text = await self.redact(text)
        except HookhostError:
            return "had a fault, whose text is withheld because a redact hook failed"
        if len(text) > _MAX_COMPLAINT:
            text = f"…{text[-_MAX_COMPLAINT:]}" if keep_end else f"{text[:_MAX_COMPLAINT]}…"
        return printable(text.rstrip("."))


def _without(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {k: v if k == "type" else _without(v, secrets) for k, v in value.items()}
    if isinstance(value, list):
        return [_without(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, "[secret]")
    return value
