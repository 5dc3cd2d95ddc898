"""Puts a call's values into a command's templates. A value is never read as a template."""

import json
import os
from pathlib import Path
from typing import Any

from hookhost import ToolError

from ._definition import Command, Placeholder, names_in, parse


def render_argv(command: Command, values: dict[str, Any]) -> list[str]:
    """The arguments. A group goes out whole or not at all, and once for each item of a list."""
    argv: list[str] = []
    options_ended = False
    for group in command.groups:
        names = names_in(*group)
        if any(_absent(command, name, values) for name in names):
            continue
        many = next((name for name in names if command.args[name].get("type") == "array"), None)
        for row in [{many: item} for item in values[many]] if many else [{}]:
            for template in group:
                argv.append(_fill(template, command, values | row, guard=not options_ended))
                options_ended |= template == "--"
    if any("\0" in element for element in argv):
        raise _invalid("A program's argument cannot hold a NUL character. Leave it out.")
    return argv


def render_text(template: str | None, command: Command, values: dict[str, Any]) -> str | None:
    """Text for `cwd`, `env` or `stdin`; None if it uses an argument that was left out."""
    if template is None or any(_absent(command, name, values) for name in names_in(template)):
        return None
    return _fill(template, command, values, guard=False)


def confine(name: str, value: Any, folder: Path) -> Any:
    """The real, absolute form of a path or a list of them, which must lie inside `folder`."""
    if isinstance(value, list):
        return [confine(name, item, folder) for item in value]
    root = os.path.realpath(folder)
    if "\0" not in value and len(value) <= 4096:
        real = os.path.realpath(os.path.join(root, value))
        # At a loop of links realpath gives up, and leaves the links after it unresolved.
        if Path(real).is_relative_to(root) and os.path.realpath(real) == real:
            return real
    raise _invalid(f"{name} must be a path inside {root}, also once links are followed.")


def _absent(command: Command, name: str, values: dict[str, Any]) -> bool:
    return values.get(name) is None or ("flag" in command.args[name] and not values[name])


def _fill(template: str, command: Command, values: dict[str, Any], *, guard: bool) -> str:
    text, blamed = "", None
    for part in parse(template):
        if isinstance(part, Placeholder):
            spec, value = command.args[part.name], values[part.name]
            piece = spec.get("flag", value)
            free = isinstance(value, str) and not _may_be_option(spec)
            # An empty value would bring a dash that follows it to the front.
            if free and not text.strip("-") and (value.startswith("-") or not text + value):
                blamed = part.name
            text += piece if isinstance(piece, str) else json.dumps(piece, ensure_ascii=False)
        else:
            text += part
    if guard and blamed and text.startswith("-"):
        raise _invalid(
            f"{blamed} would be read as an option, so it must not start with '-'. Write a file's "
            f"name as ./-name. The config can allow it with args.{blamed}.allow_dash."
        )
    return text


def _may_be_option(spec: dict[str, Any]) -> bool:
    """The config says so, or has itself listed every value."""
    listed = spec["items"] if spec.get("type") == "array" else spec
    return bool(spec.get("allow_dash")) or "enum" in listed or "const" in listed


def _invalid(message: str) -> ToolError:
    return ToolError(message, code="invalid_arguments")
