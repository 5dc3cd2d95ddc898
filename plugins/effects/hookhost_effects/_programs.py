"""The table of what programs do with their words: see docs/reference/command-lines.md."""

# ruff: noqa: SIM905

import difflib
import functools
import itertools
import os
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from hookhost import HookhostError, decode_text

GROUP = "hookhost.programs"
Entry = Mapping[str, Any]
ROLES = frozenset(
    """
    flag attached text guess read write edit delete list folder source target into revision
    pattern include exclude cwd send upload data mount package setting command shell script code
    query patch
    """.split()
)
_CHOICES = {
    "prints": {"nothing", "word", "input", "lines", "names"},
    "transfer": {"copy", "move", "link", "pack", "unpack"},
    "input": {"shell", "code", "query", "patch", "upload", "names"},
    "skips": {"hidden", "ignored", "links"},
    "syntax": {"basic", "extended", "fixed", "any"},
}


@attrs.frozen(kw_only=True)
class Program:
    """A program, or one of its subcommands."""

    operands: str = "guess..."
    options: Mapping[str, str] = attrs.field(factory=dict)
    """The role of each option. In a table it is written the other way round: role = options."""
    when: Mapping[str, Entry] = attrs.field(factory=dict)
    like: str = ""
    default: str = ""
    input: str = ""
    prints: str = ""
    reads: str = ""
    writes: str = ""
    deletes: str = ""
    sends: str = ""
    recursive: bool = False
    skips: str = ""
    includes: str = ""
    syntax: str = "any"
    transfer: str = "copy"
    remote: bool = False
    mirrors: bool = False
    saves: bool = False
    elsewhere: bool = False
    irreversible: bool = False
    downloaded: bool = False
    unknown: bool = False
    bundles: bool = True
    dashless: bool = False


_TYPES = {name: type(value) for name, value in attrs.asdict(Program()).items()}


def check(entries: Mapping[str, Entry], origin: str) -> None:
    """A misspelt word would leave a program without its effects, so it stops the start."""

    def among(word: str, known: Iterable[str], where: str) -> None:
        if word not in known:
            close = difflib.get_close_matches(word, known, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"Use: {', '.join(sorted(known))}."
            raise HookhostError(f"{where} cannot have {word!r}. {advice}")

    def check_entry(entry: Entry, keys: set[str], where: str) -> None:
        if not isinstance(entry, dict):
            raise HookhostError(f"{where} must be a table.")
        for key, value in entry.items():
            among(key, keys, where)
            values = value.values() if key == "options" and isinstance(value, dict) else ()
            if not isinstance(value, _TYPES[key]) or not all(isinstance(v, str) for v in values):
                wanted = {str: "words in one string", bool: "true or false", dict: "a table"}
                what = "a table of strings" if key == "options" else wanted[_TYPES[key]]
                raise HookhostError(f"{where}.{key} must be {what}.")
            if key in ("operands", "options"):
                for role in (value if key == "operands" else " ".join(value)).split():
                    among(role.removesuffix("..."), ROLES, f"{where}.{key}")
            for word in value.split() if key in _CHOICES else ():
                among(word, _CHOICES[key], f"{where}.{key}")
            for test, changes in value.items() if key == "when" else ():
                check_entry(changes, keys - {"when", "like"}, f"{where}.when.{test!r}")

    for name, entry in entries.items():
        check_entry(entry, set(_TYPES), f"{origin} {name}")


def _read(path: Path) -> dict[str, Entry]:
    return tomllib.loads(decode_text(path.read_bytes(), str(path)))


@functools.cache
def bundled() -> list[dict[str, Entry]]:
    return [_read(path) for path in sorted(Path(__file__).with_name("_table").glob("*.toml"))]


def _installed() -> Iterator[dict[str, Entry]]:
    from importlib_metadata import distributions

    for package in distributions(path=list(filter(None, sys.path))):
        if GROUP in (package.read_text("entry_points.txt") or ""):
            for point in package.entry_points.select(group=GROUP):
                try:
                    if not os.path.isabs(path := point.load()):
                        raise ValueError(f"{path} is not an absolute path")
                    entries = _read(Path(path))
                except Exception as error:
                    raise HookhostError(
                        f"Cannot read the table of programs at {point.value}: {error}. "
                        f"Reinstall or remove {package.name}."
                    ) from error
                check(entries, f"{path}:")
                yield entries


class Table:
    """The bundled entries, then those of packages, then the config's. Later keys win."""

    def __init__(self, configured: Mapping[str, Entry]) -> None:
        self._entries: dict[str, list[Entry]] = {}
        self._programs: dict[str, Program] = {}
        self._parents: set[str] = set()
        for entries in (*bundled(), *_installed(), configured):
            for names, entry in entries.items():
                for path in itertools.product(*(word.split("|") for word in names.split())):
                    self._entries.setdefault(" ".join(path), []).append(entry)
                    for length in range(1, len(path)):
                        self._parents.add(parent := " ".join(path[:length]))
                        self._entries.setdefault(parent, [])
        for name, found in self._entries.items():
            for like in filter(None, (entry.get("like") for entry in found)):
                if like not in self._entries or any("like" in e for e in self._entries[like]):
                    raise HookhostError(
                        f"The program {name!r} is `like` {like!r}, which has no entry of its own. "
                        "Name one that has."
                    )

    def find(self, name: str) -> str | None:
        """The entry for a file's name, such as `python` for `python3.12.exe`."""
        plain = name.lower().removesuffix(".exe")
        names = (name, plain, plain.rstrip("0123456789.-"), f"{plain.partition('.')[0]}.*")
        return next((each for each in names if each in self._entries and " " not in each), None)

    def subcommand(self, name: str, word: str) -> str | None:
        found = (f"{parent} {word}" for parent in (name, self.get(name).like))
        return next((each for each in found if each in self._entries), None)

    def has_subcommands(self, name: str) -> bool:
        return name in self._parents or self.get(name).like in self._parents

    def get(self, name: str) -> Program:
        """A subcommand also has the options of its program."""
        if name not in self._programs:
            entries = self._entries.get(name, [])
            likes = [each for e in entries for each in self._entries.get(e.get("like", ""), ())]
            parent = name.rpartition(" ")[0]
            above = self.get(parent) if parent else Program()
            keys: dict[str, Any] = {"bundles": above.bundles, "sends": above.sends}
            roles = dict(above.options)
            for entry in (*likes, *entries):
                keys |= {**entry, "when": keys.get("when", {}) | entry.get("when", {})}
                for role, words in entry.get("options", {}).items():
                    roles |= dict.fromkeys(words.split(), role)
            keys["options"] = roles
            self._programs[name] = Program(**keys)
        return self._programs[name]
