"""A plugin with settings of every kind."""

import dataclasses
from pathlib import Path
from typing import Literal

from hookhost import hookimpl


@dataclasses.dataclass
class Rule:
    tools: list[str]


@dataclasses.dataclass
class Settings:
    greeting: str = "hello"
    retries: int = 1
    strict: bool = False
    mode: Literal["on", "off"] = "on"
    file: Path | None = None
    rules: tuple[Rule, ...] = ()

    def __post_init__(self):
        if self.retries < 0:
            raise ValueError("retries cannot be negative.")


class Acme:
    def __init__(self, settings: Settings):
        self.settings = settings

    @hookimpl
    def guarded_tools(self):
        for rule in self.settings.rules:
            yield from rule.tools
