"""What a call did, as far as its kept content tells. That content has passed the redact hooks."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import attrs

PATH_KINDS = ("delete", "write", "read")
_COMMAND = ("command", "commands", "cmd", "argv")
_SOUGHT = ("pattern", "query")
_MAIN = (*_COMMAND, "url", *_SOUGHT, "file_path", "path")
_LONGEST = 1000


class Act(NamedTuple):
    """One effect."""

    kind: str
    target: str
    short: str
    """For a path, its form inside the project or the home folder."""
    project: str = ""
    """The project's folder, if the path is known to be inside it."""
    names: tuple[str, ...] = ()
    """For a folder, globs of the only names in it that are meant."""
    is_scratch: bool = False
    """Whether it is a temporary file or build output."""

    @classmethod
    def of(cls, effect: Mapping[str, Any]) -> "Act":
        target, facts = str(effect["target"]), effect.get("details", {})
        inside = str(facts.get("project_path") or "")
        at_home = facts.get("home_path") and f"~/{facts['home_path']}"
        project = target if inside == "." else target[: -len(inside) - 1] if inside else ""
        names = tuple(map(str, facts.get("include", ())))
        # A search of a whole folder is worth a line, whatever it finds.
        is_scratch = bool(facts.get("temporary") or (facts.get("build_output") and not names))
        short = inside or at_home or target
        return cls(str(effect["kind"]), target, short, project, names, is_scratch)

    def described(self, path: str) -> str:
        """The path, in the form that is given, with the names below it that are meant."""
        if not self.names:
            return path
        return f"{', '.join(self.names[:3])}{', …' * (len(self.names) > 3)} below {path}"


@attrs.frozen
class Actions:
    arguments: Any = None
    """A dict; the start of its JSON if it was cut; None if it is not kept."""
    acts: tuple[Act, ...] = ()
    is_whole: bool = True
    """False if some of the effects were cut off."""

    @classmethod
    def of(cls, content: Mapping[str, Any]) -> "Actions":
        effects = content.get("effects", [])
        acts = []
        with contextlib.suppress(KeyError, TypeError, AttributeError):  # `verify` reports damage.
            for effect in _before_the_cut(effects) if isinstance(effects, str) else effects:
                acts.append(Act.of(effect))
        return cls(content.get("arguments"), tuple(dict.fromkeys(acts)), isinstance(effects, list))

    def commands(self) -> list[str]:
        """The lines as the agent wrote them, which say more than the programs found in them."""
        runs = [act.target for act in self.acts if act.kind == "run"]
        name = self._first_of(_COMMAND)
        if name is None or (self.acts and not runs):
            return runs
        value = self.arguments[name]
        if isinstance(value, list):
            words = list(map(as_text, value))
            return words if name == "commands" else [shlex.join(words)]
        return [as_text(value)]

    def paths(self) -> list[str]:
        """For a call with no recorded effects, every argument that could be a path."""
        if self.acts:
            acts = [act for act in self.acts if act.kind in PATH_KINDS]
            inside = [os.path.join(act.target, name) for act in acts for name in act.names]
            return [act.target for act in acts] + inside
        return [os.path.normpath(text) for text in self.texts() if text and "\n" not in text]

    def project(self) -> str:
        return next((act.project for act in self.acts if act.project), "")

    def destinations(self) -> list[str]:
        """For a call with no recorded effects, the arguments that are URLs or addresses."""
        if self.acts:
            return [act.target for act in self.acts if act.kind == "send"]
        found = []
        for text in self.texts():
            if len(text) <= 8 * _LONGEST and len(text.split()) == 1:
                with contextlib.suppress(ValueError):
                    found.append(urlsplit(text).hostname or ("@" in text[1:] and text.lower()))
        return [name for name in found if isinstance(name, str)]

    def texts(self) -> Iterator[str]:
        """Every value among the arguments."""
        waiting = [self.arguments]
        while waiting:
            if isinstance(value := waiting.pop(), dict | list):
                waiting += value.values() if isinstance(value, dict) else value
            elif value is not None:
                yield as_text(value)

    def line(self) -> str:
        """The command, the paths or else the main argument."""
        parts = self.commands() or self._targets() or self._main_argument()
        return one_line("; ".join(parts)[:_LONGEST])

    def _targets(self) -> list[str]:
        if not self.acts:
            return []
        parts, listed = [], set[str]()
        if name := self._first_of(("url", *_SOUGHT)):
            parts.append(as_text(self.arguments[name]))
        for kind in PATH_KINDS if name == "url" else ("send", *PATH_KINDS):
            # An edit also reads its file, which is not worth saying.
            touched = (act.described(act.short) for act in self.acts if act.kind == kind)
            if targets := [target for target in touched if target not in listed]:
                parts.append(f"{kind} {', '.join(targets[:20])}")
                listed.update(targets)
        return parts

    def _main_argument(self) -> list[str]:
        if name := self._first_of(_MAIN):
            return [as_text(self.arguments[name])]
        if not isinstance(self.arguments, dict):
            return [] if self.arguments is None else [as_text(self.arguments)]
        # Shortest first, so that a title is not pushed out of sight by a body.
        pairs = [f"{key}={as_text(value)[:_LONGEST]}" for key, value in self.arguments.items()]
        return [" ".join(sorted(pairs, key=lambda pair: len(pair) > 60))]

    def _first_of(self, names: tuple[str, ...]) -> str | None:
        given = self.arguments if isinstance(self.arguments, dict) else {}
        return next((name for name in names if given.get(name)), None)


def one_line(text: str) -> str:
    return " ".join(text.strip().replace("\n", " ↵ ").split())


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _before_the_cut(text: str) -> Iterator[Any]:
    """The whole items at the start of a JSON list."""
    decode, end = json.JSONDecoder().raw_decode, 0
    with contextlib.suppress(ValueError, RecursionError):
        while True:
            item, end = decode(text, end + 1)
            yield item
