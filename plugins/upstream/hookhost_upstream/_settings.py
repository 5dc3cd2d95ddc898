"""One `[upstream.NAME]` table."""

import json
import math
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, quote, urlsplit

import attrs

# Hiding values such as "1" or "true" would garble every message.
_MIN_SECRET = 6


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


@attrs.frozen(kw_only=True, repr=False)
class Settings:
    command: tuple[str, ...] = ()
    env: dict[str, str] = attrs.field(factory=dict)
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = attrs.field(factory=dict)
    prefix: str | None = None
    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    trust_annotations: bool = False
    protocol: Literal["auto", "handshake", "modern"] = "auto"
    start_timeout: float = 10.0
    timeout: float | None = None

    def __attrs_post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either command = ["program", ...] or url = "https://...".')
        if self.url and (self.env or self.cwd):
            raise ValueError("env and cwd go with command. With url, use headers.")
        if self.command and self.headers:
            raise ValueError("headers go with url. With command, use env.")
        if self.url and not _is_url(self.url):
            raise ValueError("url must start with http:// or https:// and a valid host and port.")
        for name, value in self.headers.items():
            if not re.fullmatch(r"(?a)[\w.-]+", name) or not re.fullmatch("[ -~]*", value.strip()):
                raise ValueError(f"the header {name!r} must be one line of plain ASCII.")
        if not re.fullmatch(r"(?a)[\w-]{0,32}", self.prefix or ""):
            raise ValueError("prefix may have up to 32 letters, digits, '_' and '-'.")
        for key in ("start_timeout", "timeout"):
            if (seconds := getattr(self, key)) is not None and not 0 < seconds < math.inf:
                raise ValueError(f"{key} must be a finite number above 0.")

    def folder(self, config_dir: Path) -> Path:
        """Where it runs. In our own folder, a cloned repository could choose what npx runs."""
        return self.cwd or (config_dir if config_dir.is_dir() else Path.home())

    def selects(self, tool: str) -> bool:
        included = any(fnmatchcase(tool, glob) for glob in self.include)
        return included and not any(fnmatchcase(tool, glob) for glob in self.exclude)

    def unmatched(self, tools: list[str]) -> list[str]:
        """The globs that do nothing, which is how a mistake in `exclude` shows."""
        globs = [glob for glob in (*self.include, *self.exclude) if glob != "*"]
        return [glob for glob in globs if not any(fnmatchcase(tool, glob) for tool in tools)]

    def secrets(self, variables: Iterable[str]) -> list[str]:
        """What must not be repeated from the server's complaints, longest first."""
        found = [*self.env.values(), *self.headers.values()]
        found += [value.strip().partition(" ")[2] for value in self.headers.values()]
        found += [value for _, value in parse_qsl(urlsplit(self.url).query)]
        found += [os.environ.get(name, "") for name in variables]
        lines = {line.strip() for value in found for line in value.splitlines()}
        kept = [line for line in lines if len(line) >= _MIN_SECRET and not os.path.exists(line)]
        forms = {form for s in kept for form in (s, json.dumps(s)[1:-1], quote(os.fsencode(s), ""))}
        return sorted(forms, key=len, reverse=True)
