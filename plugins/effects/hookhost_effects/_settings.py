"""The `[effects]` table."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import attrs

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

    def tables_for(self, tool: str) -> list[ToolSettings]:
        return [table for glob, table in self.tools.items() if fnmatchcase(tool, glob)]
