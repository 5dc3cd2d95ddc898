"""Rules that hold for every tool, from the moment this package is installed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hookhost import Call, Denied, hookimpl


@dataclass(frozen=True)
class Settings:
    """The optional `[org_policy]` table."""

    frozen_tools: tuple[str, ...] = ("cleo_sentient_propose_enable",)
    private_names: tuple[str, ...] = (".env", ".ssh", ".aws")


class OrgPolicy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @hookimpl
    async def check_call(self, call: Call) -> None:
        if call.tool in self._settings.frozen_tools:
            raise Denied(f"{call.tool} is frozen. Ask the platform team.", code="change_freeze")
        for text in _texts(call.arguments):
            for name in text.replace("\\", "/").split("/"):
                if name in self._settings.private_names:
                    raise Denied(f"Agents may not touch {name}. Ask a person to do this.")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
