"""Decides whether a marker in a call's arguments stands in for a secret.

The best evidence is the file itself, read and redacted now. Where there is no file to look at,
the evidence is the memory of where markers were shown.
"""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from hookhost import Call, Denied, Host, Result

from .arguments import paths_in, writes_of
from .marks import Mark, hidden, marks_in
from .memory import Memory, line_key, near_key, path_key
from .model import Write

_MAX_FILE, _MAX_REMEMBERED = 16 * 2**20, 1000
_DOCS_OR_TESTS = re.compile(
    r"(?i)\.(?:md|mdx|rst|adoc|txt)$|(?:^|[/\\])(?:test_|(?:tests?|__tests__|spec)[/\\])[^/\\]*$"
    r"|[._](?:test|spec)\.\w+$"
)
_ADVICE = (
    "You were shown [redacted] in place of a secret, and the real value would be lost. Make your "
    "change without touching that line: edit or append around it, with the marker in neither the "
    "old text nor the new. To change the rest of that line, replace only the part before or after "
    "the marker. If the secret itself must move or change, ask the person to do that."
)


@attrs.frozen
class _File:
    name: str
    text: str
    shown: str
    """The text as the model would be shown it."""


class Guard:
    def __init__(self, host: Host, redact: Callable[[str], Awaitable[Any]]) -> None:
        self._host, self._redact, self._memory = host, redact, Memory(host.store)

    async def remember(self, call: Call, result: Result, clean: Result) -> None:
        """Note where a result was redacted, before it leaves."""
        before, after = ([each.content, each.structured_content] for each in (result, clean))
        if marks := await asyncio.to_thread(hidden, before, after, _MAX_REMEMBERED):
            keys = {key(mark) for mark in marks for key in (line_key, near_key)}
            keys.update(map(path_key, paths_in(call.arguments)[1][:_MAX_REMEMBERED]))
            await self._memory.add(keys, sensitive=call.sensitive)

    async def check(self, call: Call) -> None:
        """Raise `Denied` if the call would put a marker where a secret belongs."""
        writes = await asyncio.to_thread(lambda: list(writes_of(call.tool, call.arguments)))
        files_at: dict[tuple[str, ...], list[_File]] = {}
        for write in dict.fromkeys(writes):
            if write.source is not None:
                await self._check_move(call, write)
                continue
            places = await self._places(call, write.argument, write.paths)
            if not write.paths or write.guessed:
                places |= {e.target: e.target for e in call.effects if e.kind == "write"}
            if (key := tuple(places.values())) not in files_at:
                files_at[key] = await self._files(places)
            for file in files_at[key]:
                await self._check_file(write, file)
            await self._check_memory(write, places, files_at[key])

    async def _check_move(self, call: Call, write: Write) -> None:
        sources = await self._places(call, "source", (write.source or "",))
        for text in (await asyncio.to_thread(_read, sources)).values():
            if "[redacted]" in text:
                for file in await self._files(
                    await self._places(call, write.argument, write.paths)
                ):
                    await self._check_file(attrs.evolve(write, text=text), file)

    async def _places(self, call: Call, argument: str, paths: tuple[str, ...]) -> dict[str, str]:
        """Each path as the call gives it, with the absolute path that it probably means."""
        resolve = getattr(self._host.plugins.get(call.provider), "resolve_path", None)
        places = {}
        for path in paths:
            place = os.path.expanduser(path.removeprefix("file://")) if "\0" not in path else ""
            if resolve and not os.path.isabs(place):
                found = await resolve(call, argument, place) if argument else None
                place = found or os.path.join(await resolve(call, "", "") or "", place)
            places[path] = os.path.abspath(os.path.join(call.cwd or "", place))
        return places

    async def _files(self, places: dict[str, str]) -> list[_File]:
        texts = await asyncio.to_thread(_read, places)
        return [_File(name, text, await self._redact(text)) for name, text in texts.items()]

    async def _check_file(self, write: Write, file: _File) -> None:
        # The secret's value decides nothing here, so a refusal cannot confirm a guess at it.
        if file.shown == file.text:
            return
        secrets = await asyncio.to_thread(hidden, file.text, file.shown)
        if write.old is None:
            # A text that has the real values too loses none of them.
            secrets -= await asyncio.to_thread(hidden, write.text, await self._redact(write.text))
            lost = await asyncio.to_thread(_overwritten, secrets, write.text, file.text)
        elif removed := hidden(write.old, await self._redact(write.old)):
            removed -= hidden(write.text, await self._redact(write.text))
            lost = _overwritten(removed, write.text, write.old)
        else:
            lost = await asyncio.to_thread(_quoted, secrets, write.old, file)
        if lost:
            offset = next((at for at, mark in marks_in(file.shown) if mark == lost), None)
            # A key's many lines become one, after which the numbers would mislead.
            numbered = offset is not None and file.shown.count("\n") == file.text.count("\n")
            line = file.shown.count("\n", 0, offset) + 1
            where = f"line {line} of {file.name}" if numbered else file.name
            raise _refusal(f"This would write a redaction over a secret in {where}.")

    async def _check_memory(self, write: Write, places: dict[str, str], files: list[_File]) -> None:
        texts = [write.text] if files else [write.text, write.old or ""]
        marks = await asyncio.to_thread(lambda: _marks(*texts) - _marks(*(f.text for f in files)))
        names = [file.name for file in files] if files or write.guessed else list(write.paths)
        keys = [key(mark) for mark in marks for key in (line_key, near_key)]
        known = await self._memory.known([*keys, *map(path_key, names)]) if marks else set()
        had_secret = not files and any(path_key(name) in known for name in names)
        if not known or (not had_secret and names and all(map(_DOCS_OR_TESTS.search, names))):
            return
        new_file = bool(names) and all(os.path.isdir(os.path.dirname(places[n])) for n in names)
        for mark in marks:
            if files or (new_file and not had_secret):
                # No secret is in the way here, but a line that is being moved needs its own.
                stands_in = bool(mark.line) and line_key(mark) in known
            else:
                replaces = had_secret and write.old is None and not mark.in_sentence
                stands_in = replaces or near_key(mark) in known
            if stands_in:
                raise _refusal("This would write back text that was redacted when you read it.")


def _refusal(cause: str) -> Denied:
    return Denied(f"{cause} {_ADVICE}", code="redacted_write")


def _read(places: dict[str, str]) -> dict[str, str]:
    """The text of those that are ordinary files. Any other is left to the memory."""
    texts = {}
    for name, place in places.items():
        try:
            if os.path.isfile(place) and os.path.getsize(place) <= _MAX_FILE:
                with open(place, "rb") as file:
                    texts[name] = file.read(_MAX_FILE).decode("utf-8-sig", errors="replace")
        except OSError:
            continue
    return texts


def _marks(*texts: str) -> set[Mark]:
    return {mark for text in texts for _, mark in marks_in(text)}


def _overwritten(secrets: Counter[Mark], new: str, old: str) -> Mark | None:
    """A secret in `old` that a marker in `new` would stand in for."""
    by_name = {secret.left: secret for secret in secrets if secret.left}
    for mark in hidden(old, new) if secrets else ():
        if mark in secrets:
            return mark
        if mark.left in by_name or not mark.in_sentence:
            return by_name.get(mark.left) or next(iter(secrets))
    return None


def _quoted(secrets: Counter[Mark], old: str, file: _File) -> Mark | None:
    """A secret whose line an edit quotes as it was shown, and not as the file has it."""
    for line in dict.fromkeys(line.strip() for line in old.splitlines() if "redacted" in line):
        if not (line in file.text and line in file.shown):
            return _overwritten(secrets, line, "")
    return None
