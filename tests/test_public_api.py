"""What programs may rely on. Run this file to add new lines to public-api.txt; never drop one."""

import ast
import importlib
import importlib.util
import inspect
import re
import typing
from importlib.metadata import distribution
from pathlib import Path

import attrs
import click

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests/public-api.txt"
PLUGINS = sorted(path.parent.name for path in ROOT.glob("plugins/*/*/__init__.py"))
MODULES = ["hookhost", "hookhost.cli", "hookhost.testing", "hookhost.fastmcp", *PLUGINS]
MODULES += ["hookhost_audit.browse", "hookhost_http_auth.people"]
MADE_FOR_YOU = {"Ask", "Begun", "Call", "Outcome", "Program", "ProgramRun", "Site", "Store"}
MADE_FOR_YOU |= {"Peer", "Transaction"}
ENTRY_POINTS = distribution("hookhost").entry_points


def signature(name, function):
    """A line for each parameter, so that adding an optional one only adds a line."""
    yield name
    for n, p in enumerate(p for p in inspect.signature(function).parameters.values()):
        if p.name not in ("self", "cls"):
            place = "keyword" if p.kind is p.KEYWORD_ONLY else n
            yield f"{name}({p.name}): {place}{'' if p.default is p.empty else ', optional'}"


def own_members(kind):
    """`Host` has some of its own in a private base class."""
    bases = [base for base in kind.__mro__[1:] if base.__module__.startswith("hookhost._host.")]
    return {name: item for base in [*bases, kind] for name, item in vars(base).items()}


def python_names(module):
    for name in getattr(module, "__all__", ()):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if not inspect.isclass(value):
            yield from signature(path, value) if inspect.isfunction(value) else [path]
            continue
        members = own_members(value)
        init = members.get("__init__")
        made_for_you = name in MADE_FOR_YOU
        yield from signature(path, init) if init and not made_for_you else [path]
        for member, item in members.items():
            item = getattr(item, "__func__", item)
            for_the_host = hasattr(item, "hookhost_impl") or member in ("migrations", "requires")
            if not member.startswith("_") and not for_the_host:
                dotted = f"{path}.{member}"
                yield from signature(dotted, item) if inspect.isfunction(item) else [dotted]


def config_keys(path, hint):
    if isinstance(hint, type) and attrs.has(hint) and not getattr(hint, "is_internal", False):
        hints = typing.get_type_hints(hint)
        for field in attrs.fields(hint):
            if field.init:
                yield f"config {path}.{field.alias}"
                yield from config_keys(f"{path}.{field.alias}", hints[field.name])
    for inner in typing.get_args(hint):
        yield from config_keys(f"{path}.*" if typing.get_origin(hint) is dict else path, inner)


def flags(path, command):
    yield f"command {path}"
    for parameter in command.params:
        options = parameter.opts if isinstance(parameter, click.Option) else []
        yield from (f"command {path} {option}" for option in options)
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{path} {name}", inner)


def surface():
    from hookhost import Denied, Host, Tool, ToolError, _hookspecs, create_server
    from hookhost._config.http import HttpSettings
    from hookhost._config.settings import HostSettings
    from hookhost_http_auth._oidc import Settings as OidcSettings
    from hookhost_screen import Screen

    for name in MODULES:
        if name != "hookhost.fastmcp" or importlib.util.find_spec("fastmcp"):
            yield from python_names(importlib.import_module(name))
    screen = Host([Screen]).plugins["screen"]
    yield "hookhost.Program.exited"
    for made in (Host(), Tool("t", print), Denied(""), ToolError(""), screen):
        path = f"{type(made).__module__.partition('.')[0]}.{type(made).__name__}"
        yield from (f"{path}.{name}" for name in vars(made) if not name.startswith("_"))
    yield from signature("hookhost.create_server().run", type(create_server(Host())).run)
    for name, spec in vars(_hookspecs).items():
        if inspect.isfunction(spec) and hasattr(spec, "hookhost_spec"):
            yield from signature(f"hook {name}", spec)
    yield from config_keys("host", HostSettings)
    yield from config_keys("host.http", HttpSettings)
    yield from config_keys("host.http.oidc", OidcSettings)
    for point in ENTRY_POINTS:
        if point.group == "hookhost.cli":
            yield from flags(point.name.partition(" - ")[0], point.load())
        elif point.group != "console_scripts":
            settings = typing.get_type_hints(point.load().__init__).get("settings")
            yield from config_keys(point.name, settings)


def test_the_public_surface_is_the_pinned_one():
    pinned, found = set(PINNED.read_text().splitlines()), set(surface())
    if not importlib.util.find_spec("fastmcp"):
        pinned = {line for line in pinned if not line.startswith("hookhost.fastmcp")}
    assert pinned - found == set(), "programs rely on these"
    assert found - pinned == set(), "pin these, or make them private"


def test_bundled_plugins_import_only_what_is_public():
    private = []
    for path in ROOT.glob("plugins/*/*/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                names = [f"{getattr(node, 'module', '')}.{a.name}".strip(".") for a in node.names]
                private += [(path.name, n) for n in names if re.match(r"hookhost.*\._[^_]", n)]
    assert private == []


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines()
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
