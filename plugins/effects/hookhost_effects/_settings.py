"""The `[effects]` table."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar, Literal

import attrs

from hookhost import Site

Mark = Literal["untrusted", "private"]
Role = Literal["read", "write", "delete", "send", "shell"]
ROLES: tuple[Role, ...] = ("read", "write", "delete", "send", "shell")


@attrs.frozen(kw_only=True)
class ToolSettings:
    """One `[effects.tools.GLOB]` table. Each role lists the names of arguments."""

    read: tuple[str, ...] | None = None
    write: tuple[str, ...] | None = None
    delete: tuple[str, ...] | None = None
    send: tuple[str, ...] | None = None
    shell: tuple[str, ...] | None = None
    cwd: str | None = None
    """The argument that names the folder in which the tool works."""
    returns: tuple[Mark, ...] | None = None

    def roles(self) -> list[tuple[Role, str]]:
        return [(role, name) for role in ROLES for name in getattr(self, role) or ()]

    @property
    def gives_roles(self) -> bool:
        return any(getattr(self, role) is not None for role in ROLES)


@attrs.frozen(kw_only=True)
class Settings:
    project: Path | None = None
    tools: dict[str, ToolSettings] = attrs.field(factory=dict)
    programs: dict[str, dict[str, Any]] = attrs.field(factory=dict)

    # A site's rules judge what these settings make of a call, even if it has no [effects].
    tightens: ClassVar[dict[str, Any]] = {"*": "site", "tools": "apart"}


Tables = list[tuple[str, ToolSettings]]


def tool_tables(settings: Settings, site: Site | None) -> tuple[Tables, Tables]:
    """The tables that replace what would be inferred, and those that can only add to it."""
    own = list(settings.tools.items())
    if site is None:
        return own, []
    kind = dict[str, ToolSettings]
    first, *more = (list(site.read("effects.tools", kind, path).items()) for path in site.paths)
    later = [pair for tables in more for pair in tables]
    return (first + own, later) if site.opens("effects.tools") else (first, later + own)


def tables_for(tool: str, tables: Tables) -> list[ToolSettings]:
    return [table for glob, table in tables if fnmatchcase(tool, glob)]
