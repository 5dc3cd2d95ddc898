"""Writes the reference of commands and of config keys from the installed hookhost.

Run `python docs/generate.py` after changing a command or a settings class. What each config key
means is written by hand, in config-keys.toml.
"""

import inspect
import json
import tomllib
import typing
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal

import attrs
import click

from hookhost._cli.main import hookhost
from hookhost._config.http import HttpSettings
from hookhost._config.layers import SiteSettings
from hookhost._config.settings import HostSettings
from hookhost_http_auth._oidc import Settings as OidcSettings

DOCS = Path(__file__).parent
ENTRY_POINTS = sorted(distribution("hookhost").entry_points, key=lambda point: point.name)
NOTICE = "<!-- Written by docs/generate.py. Do not edit. -->"

COMMANDS_INTRO = """# Commands

Exit status 0 is success, 1 is a refusal or a failed check, and 2 is wrong usage or "could not run".
Every command has `--help`, and those that read the [config](config.md) take `--config FILE`.
`python -m hookhost` is the same program. [Reading the log](log-commands.md) gives the forms of
`ID` and `WHEN`, and [Set up a client](../how-to/set-up-a-client.md#complete-commands-in-your-shell)
has shell completion."""

KEYS_INTRO = """# Config keys

Every key of `hookhost.toml` and `site.toml`. Times are in seconds. [The config file](config.md)
says where the file is and how it is read. `NAME` in a heading is a name that you choose."""

TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", Path: "path"}


def table(headers: list[str], rows: list[list[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    cells = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def commands(name: str, command: click.Command) -> Iterator[tuple[str, click.Command]]:
    yield name, command
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands(f"{name} {word}", inner)


def placeholder(parameter: click.Parameter) -> str:
    if isinstance(parameter.type, click.Choice):
        return "|".join(parameter.type.choices)
    return parameter.metavar or str(parameter.name).upper()


def usage(name: str, command: click.Command) -> str:
    words = ["hookhost", name]
    for argument in command.params:
        if isinstance(argument, click.Argument):
            word = placeholder(argument)
            if not argument.metavar:
                word += " ..." if argument.nargs == -1 else ""
                word = word if argument.required else f"[{word}]"
            words.append(word)
    if isinstance(command, click.Group):
        words.append("[COMMAND]" if command.invoke_without_command else "COMMAND")
    return " ".join(words)


def option_rows(command: click.Command) -> list[list[str]]:
    rows = []
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden and "--config" not in option.opts:
            value = "" if option.is_flag else f" {placeholder(option)}"
            meaning = [option.help or "", "Required." if option.required else ""]
            if option.multiple and "Repeatable." not in meaning[0]:
                meaning.append("Repeatable.")
            rows.append([f"`{', '.join(option.opts)}{value}`", " ".join(filter(None, meaning))])
    return rows


def commands_page() -> str:
    points = [point for point in ENTRY_POINTS if point.group == "hookhost.cli"]
    summaries = dict(point.name.split(" - ", 1) for point in points)
    context = click.Context(hookhost)
    found = {
        name: command
        for word in summaries
        for name, command in commands(word, hookhost.get_command(context, word))
    }
    rows = {name: option_rows(command) for name, command in found.items()}
    # Options that many commands share are listed once.
    shared = {
        "host options": [row for row in rows["serve"] if row in rows["tools"]],
        "filters": [row for row in rows["log"] if row in rows["report"]],
    }
    index = [[f"[`{name}`](#{name})", f"{summary}."] for name, summary in summaries.items()]
    parts = [NOTICE, COMMANDS_INTRO, table(["Command", "Job"], index)]
    for title, options in shared.items():
        parts += [f"## {title.capitalize()}", table(["Option", "Meaning"], options)]
    for name, command in found.items():
        parts += [f"{'###' if ' ' in name else '##'} {name}", f"`{usage(name, command)}`"]
        parts.append(inspect.cleandoc(command.help or ""))
        own = rows[name]
        for title, options in shared.items():
            if all(row in own for row in options):
                own = [row for row in own if row not in options]
                parts.append(f"It takes the [{title}](#{title.replace(' ', '-')}).")
        if own:
            parts.append(table(["Option", "Meaning"], own))
    return "\n\n".join(parts) + "\n"


def settings_classes(path: str, hint: Any) -> Iterator[tuple[str, type]]:
    """Each table at or below `path`, with the attrs class that reads it."""
    if isinstance(hint, type) and attrs.has(hint) and is_public(hint):
        yield path, hint
        hints = typing.get_type_hints(hint)
        for field in fields(hint):
            yield from settings_classes(f"{path}.{field.alias}", hints[field.name])
    inner_path = f"{path}.NAME" if typing.get_origin(hint) is dict else path
    for inner in typing.get_args(hint):
        yield from settings_classes(inner_path, inner)


def is_public(hint: Any) -> bool:
    return hint is not NoneType and not getattr(hint, "is_internal", False)


def fields(kind: type) -> list[Any]:
    return [field for field in attrs.fields(kind) if field.init]


def config_tables() -> dict[str, type]:
    roots = {
        "host": HostSettings,
        "host.http": HttpSettings,
        "host.http.oidc": OidcSettings,
        "site": SiteSettings,
    }
    for point in ENTRY_POINTS:
        if point.group in ("hookhost", "hookhost.optional"):
            roots[point.name] = typing.get_type_hints(point.load().__init__).get("settings")
    return dict(pair for path, hint in roots.items() for pair in settings_classes(path, hint))


def type_name(hint: Any) -> str:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return " or ".join(f"`{json.dumps(value)}`" for value in inner)
    if origin in (UnionType, typing.Union):
        return " or ".join(map(type_name, filter(is_public, inner)))
    if origin in (tuple, list):
        return f"list of {type_name(inner[0])}"
    if origin is dict or attrs.has(hint):
        return "table"
    return TYPE_NAMES[hint]


def default_text(field: Any) -> str:
    value = field.default
    if value is attrs.NOTHING:
        return "required"
    if isinstance(value, attrs.Factory):
        if value.takes_self:
            return "varies"
        value = value.factory()
    if value in (None, "", {}):
        return "unset"
    text = json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
    return f"`{text}`" if len(text) <= 40 else "built in"


def meanings() -> dict[str, dict[str, str]]:
    """By table and key. The key `_` introduces its table."""
    return tomllib.loads((DOCS / "config-keys.toml").read_text(encoding="utf-8"))


def keys_page() -> str:
    parts, written = [NOTICE, KEYS_INTRO], meanings()
    for path, kind in config_tables().items():
        hints, meaning = typing.get_type_hints(kind), written[path]
        rows = [
            [
                f"`{each.alias}`",
                type_name(hints[each.name]),
                default_text(each),
                meaning[each.alias],
            ]
            for each in fields(kind)
        ]
        parts += [f"## {path}", meaning["_"], table(["Key", "Type", "Default", "Meaning"], rows)]
    return "\n\n".join(parts) + "\n"


PAGES = {DOCS / "reference/cli.md": commands_page, DOCS / "reference/config-keys.md": keys_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        page.write_text(write(), encoding="utf-8")
