"""The hooks, and what doors and policies may ask of this plugin."""

import asyncio
import difflib
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import attrs

from hookhost import Call, Effect, Finding, HookhostError, Host, Transaction, hookimpl

from . import _arguments, _destinations, _folders, _programs, _session
from ._arguments import Found
from ._own_files import own_files
from ._places import Places
from ._resolve import ATTRIBUTES, resolve
from ._settings import Settings, ToolSettings, tables_for, tool_tables

MAX_PROMPT = 2**20
# A question shows at least so many destinations, so a yes cannot name one that was not seen.
_MAX_APPROVED = 10
_MAX_PROJECTS = 64
# Installed libraries and the agent's own notes, which every day's work reads.
_NOT_PERSONAL = re.compile(
    r"(\.(claude/(plans|projects|skills|plugins)|gemini/tmp|codex/skills|cargo/registry|rustup|pyenv"
    r"|nvm|m2/repository|gradle/caches)|go/pkg|.*/(site-packages|node_modules))(/|$)"
)
_IS_ANCHORED = re.compile(r"~|\s*file:", re.IGNORECASE)


class Effects:
    """The plugin. Reach it as `host.plugins["effects"]`."""

    migrations = (_session.SCHEMA,)
    attributes = ATTRIBUTES
    """For `Path`, `Program` and `Destination`: the facts in an effect's details, with types."""

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._replacing, self._adding = tool_tables(settings, host.site)
        _programs.check(settings.programs, "[effects.programs]")
        self._programs = functools.cache(lambda: _programs.Table(settings.programs))
        if settings.programs:  # A fault in the config should stop the start, not the first call.
            self._programs()
        self._known_places: dict[str, tuple[object, Places]] = {}

    def _places(self, project: str) -> Places:
        """Made anew after a reload of the config, which may name other policy files."""
        config, places = self._known_places.get(project, (None, None))
        if places is None or config is not self._host.settings:
            if len(self._known_places) >= _MAX_PROJECTS:
                self._known_places.clear()
            site = self._host.site
            places = Places(project, own_files(self._host), site.home if site else None)
            self._known_places[project] = self._host.settings, places
        return places

    async def user_said(self, session: str, prompt: str) -> None:
        """For a door that sees the person's own words: the destinations in them are now named.

        Only digests are kept, and only of what could be a destination.
        """
        named = await asyncio.to_thread(_destinations.in_prompt, prompt[:MAX_PROMPT])
        if named:
            await self._host.store.write(lambda t: _session.add(t, session, (), named))

    def inside(
        self, effect: Effect, wanted: Callable[[str, Mapping[str, Any]], bool]
    ) -> Iterator[Effect]:
        """The effects on the files inside a `recursive` effect's folder. It blocks on the disk.

        Only those come for which `wanted(path, facts)` is true.
        """
        if not effect.details.get("recursive") or effect.details.get("unknown"):
            return iter(())
        places, patience = self._places(effect.details["project"]), self._host.settings.hook_timeout
        return _folders.inside(effect, places, wanted, patience / 2)

    @hookimpl
    async def guarded_tools(self) -> list[str]:
        for name, table in self._settings.tools.items():
            tools = [tool for tool in self._host.tools.values() if fnmatchcase(tool.name, name)]
            # A glob may also be meant for tools that somebody else runs.
            if name in self._host.tools or (tools and not self._host.settings.external_tools):
                _check_arguments(name, table, [tool.input_schema for tool in tools])
        return list(self._settings.tools)

    @hookimpl
    def check_health(self) -> list[Finding]:
        if (project := self._settings.project) and not project.is_dir():
            message = f"{project} is not a folder, so no file has a project_path."
            return [Finding("problem", message, "Correct [effects] project.")]
        return []

    @hookimpl(trylast=True)
    async def resolve_effects(self, call: Call) -> list[Effect]:
        tables = tables_for(call.tool, self._replacing)
        found = [Found(effect) for effect in call.effects]
        if any(table.gives_roles for table in tables):
            found += _arguments.configured(call, tables)
        elif "described_by" not in call.notes:
            found += _arguments.inferred(call)
        effects = await self._resolve(call, found, tables) if found else []
        returns = _returns(call, tables, effects)
        if self._adding and (more := tables_for(call.tool, self._adding)):
            # A `cwd` among them moves relative paths, so both readings are judged.
            added = await self._resolve(call, [*found, *_arguments.configured(call, more)], more)
            seen = set(map(repr, effects))
            effects += [effect for effect in added if repr(effect) not in seen]
            returns |= _returns(call, more, effects)
        sends = [effect.target for effect in effects if effect.kind == "send"]
        marks, named = await self._host.store.read(lambda t: _session.read(t, call.session, sends))
        call.note("marks", {mark: mark in marks for mark in _session.MARKS})
        if returns:
            call.note("returns", sorted(returns))
        return [_as_named(e) if e.kind == "send" and e.target in named else e for e in effects]

    async def _resolve(
        self, call: Call, found: list[Found], tables: list[ToolSettings]
    ) -> list[Effect]:
        # For a client that gives no roots, the agents plugin notes what its hooks have seen.
        otherwise = call.cwd or call.notes.get("hookhost_project") or "."
        project = self._settings.project or next(iter(await call.roots()), otherwise)
        project = os.path.abspath(project)
        cwd = call.cwd or await self._locate(call, "", ".") or os.getcwd()
        if name := _arguments.working_folder(call, tables):
            folder = os.path.expanduser(call.arguments[name])
            cwd = await self._locate(call, name, folder) or os.path.join(cwd, folder)
        described = []
        for effect, argument in found:
            if argument and effect.kind not in ("run", "send"):
                given = attrs.evolve(effect, target=cwd) if argument == name else effect
                effect = await self._located(call, argument, given)
            described.append(effect)
        return await asyncio.to_thread(
            lambda: resolve(described, cwd, self._places(project), self._programs)
        )

    async def _located(self, call: Call, argument: str, effect: Effect) -> Effect:
        """With its paths made absolute, if the tool's plugin knows how the tool does that."""
        if not hasattr(self._host.plugins.get(call.provider), "resolve_path"):
            return effect
        details = dict(effect.details)
        if sources := details.get("sources"):
            details["sources"] = [await self._locate(call, argument, s) or s for s in sources]
        target = await self._locate(call, argument, effect.target) or effect.target
        return Effect(effect.kind, target, details)

    async def _locate(self, call: Call, argument: str, path: str) -> str | None:
        ask = getattr(self._host.plugins.get(call.provider), "resolve_path", None)
        if ask is None or os.path.isabs(path) or _IS_ANCHORED.match(path):
            return None
        located: str | None = await ask(call, argument, path)
        return located

    @hookimpl
    async def before_run(self, call: Call) -> Callable[[Transaction], None] | None:
        # The model may get the result of somebody else's tool without our hearing of it.
        if call.external or call.scope == "before":
            return _write(call, _new_marks(call), [])
        return None

    @hookimpl(tryfirst=True)
    async def filter_result(self, call: Call) -> None:
        """If the marks cannot be written, this fails and the result is withheld."""
        if call.ran and (write := _write(call, _new_marks(call), _approved(call))):
            await self._host.store.write(write)


def _write(call: Call, marks: list[str], named: list[str]) -> Callable[[Transaction], None] | None:
    if not (marks or named):
        return None
    return lambda transaction: _session.add(transaction, call.session, marks, named)


def _new_marks(call: Call) -> list[str]:
    known = call.notes.get("marks", {})
    return [mark for mark in call.notes.get("returns", ()) if not known.get(mark)]


def _approved(call: Call) -> list[str]:
    """The destinations of a call that a person approved."""
    if call.notes.get("approval", {}).get("state") == "remembered":  # Nobody saw this call.
        return []
    if not (call.approval_reasons or "approval" in call.notes):
        return []
    sends = [effect for effect in call.effects if effect.kind == "send"][:_MAX_APPROVED]
    return [effect.target for effect in sends if not effect.details.get("unknown")]


def _as_named(effect: Effect) -> Effect:
    named = not effect.details["unknown"]
    return attrs.evolve(effect, details={**effect.details, "named_by_user": named})


def _returns(call: Call, tables: list[ToolSettings], effects: list[Effect]) -> set[str]:
    """The marks that this call's result will bring."""
    marks = {mark for mark in call.notes.get("returns", ()) if mark in _session.MARKS}
    if any(table.gives_roles or table.returns is not None for table in tables):
        return marks | {mark for table in tables for mark in table.returns or ()}
    for effect in effects:
        facts = effect.details
        if facts.get("fetches") and not facts["local"]:
            marks.add("untrusted")
        elif effect.kind == "read" and _is_personal(facts):
            marks.add("private")
    return marks


def _is_personal(facts: Mapping[str, Any]) -> bool:
    elsewhere = facts["project_path"] or facts["temporary"] or not facts["home_path"]
    return not (elsewhere or _NOT_PERSONAL.match(facts["home_path"]))


def _check_arguments(tool: str, table: ToolSettings, schemas: list[Mapping[str, Any]]) -> None:
    """A misspelt argument would leave the real one with no effect."""
    known = list(dict.fromkeys(name for s in schemas for name in s.get("properties") or ()))
    if not known or any(s.get("additionalProperties") or "patternProperties" in s for s in schemas):
        return
    for name in [*(name for _, name in table.roles()), *filter(None, [table.cwd])]:
        if name not in known and name.partition(".")[0] not in known:
            close = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(known)}."
            raise HookhostError(f"[effects.tools] {tool} has no argument {name!r}. {advice}")
