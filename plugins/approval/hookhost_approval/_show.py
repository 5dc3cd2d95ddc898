"""Lays out arguments for a person, so that none can hide another or pass for our own words.

A value is JSON on a line of its own. Text of several lines, and an edit, have a mark at the start
of each line, which no argument's name can have. Where we leave something out, a backslash and a
bracket say so.
"""

import difflib
import itertools
import json
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from hookhost import printable

MAX_ARGUMENTS, MAX_EFFECTS = 64, 20
_MAX_LINES = 40
_EFFECT_ROOM = 300
_ORDER = {kind: n for n, kind in enumerate(["send", "delete", "write", "run", "read"])}
_ROOM = 4000
_NAME_ROOM = 80
_SHORT = 100
_MAX_TEXT_LINES, _MAX_COMPARED, _MAX_INDENT = 200, 1000, 40
_EDITS = {
    "old_string": "new_string",
    "oldText": "newText",
    "old_str": "new_str",
    "old_text": "new_text",
}
_HOLDS_AN_EDIT = re.compile("|".join(f'"{name}": ' for name in _EDITS))
_PLAIN_NAME = re.compile(r"[\w-]+", re.ASCII)
# A long gap can wrap text to where a line of ours would start.
_GAP = re.compile(" {9,}")
# Python counts these as printable, though they draw nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def fit(text: str, room: int) -> str:
    """One visible line of about `room` characters, with the middle cut out if need be."""
    if len(text) <= room and len(whole := _spell(text)) <= room:
        return whole
    keep = min(room, len(text) - 1) // 2
    while len(_spell(text[:keep]) + _spell(text[-keep:])) > room:
        keep = keep * 3 // 4
    return f"{_spell(text[:keep])}\\[{len(text) - 2 * keep} characters cut]{_spell(text[-keep:])}"


def _spell(text: str) -> str:
    text = _BLANK.sub(lambda blank: ascii(blank[0])[1:-1], printable(text))
    return _GAP.sub(lambda gap: f"\\[{len(gap[0])} spaces]", text)


def list_effects(kinds: list[str], targets: list[str], clean: Any, arguments: Any) -> list[str]:
    """One line for each, the gravest kinds first.

    A redact hook that goes by an argument's name cannot know its value in a target. So an effect
    is shown only by its kind if it holds a value that the `clean` arguments lack.
    """
    removed = {text.lower() for text in set(_texts(arguments)) - set(_texts(clean)) if text}
    lines = [
        f"{kind} {'(redacted)' if any(text in target.lower() for text in removed) else target}"
        for kind, target in sorted(zip(kinds, targets, strict=True), key=lambda e: _ORDER[e[0]])
    ]
    lines = [fit(line, _EFFECT_ROOM) for line in dict.fromkeys(lines)]
    more = len(lines) - MAX_EFFECTS
    return [*lines[:MAX_EFFECTS], f"\\[and {more} more]"] if more > 0 else lines


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def lay_out(arguments: Mapping[str, Any], *, blocks: bool = True) -> list[str]:
    """`name = value` lines. Short values are always whole, and long ones share what is left.

    Without `blocks`, text of several lines stays JSON, as in the first release.
    """
    rows = [(_name(key), value, _json(value)) for key, value in arguments.items()]
    rows = _open_up(rows, edits=blocks)
    left, room = _ROOM, _ROOM
    sizes = sorted(len(_spell(text[: _ROOM + 1])) for *_, text in rows)
    for done, size in enumerate(sizes):
        if size > (room := left // (len(sizes) - done)):
            break
        left -= size
    if not blocks:
        return [f"{fit(name, _NAME_ROOM)} = {fit(text, room)}" for name, _, text in rows]
    texts = {name: value for name, value, _ in rows if isinstance(value, str)}
    shown = {name: _value(fit(name, _NAME_ROOM), value, text, room) for name, value, text in rows}
    for old in texts:
        if (new := _replacement_of(old)) in texts and (diff := _diff(texts[old], texts[new], room)):
            shown[old] = [f"{fit(old, _NAME_ROOM)} -> {new.rpartition('.')[2]}:", *diff]
            del shown[new]
    return [line for lines in shown.values() for line in lines]


def _replacement_of(name: str) -> str:
    path, dot, last = name.rpartition(".")
    return path + dot + _EDITS[last] if last in _EDITS else ""


def _value(name: str, value: Any, text: str, room: int) -> list[str]:
    parts = value.removesuffix("\n").split("\n") if isinstance(value, str) else []
    marked = [("|", part) for part in parts]
    block = _block(marked, 2 * room, may_cut=len(text) > room) if len(parts) > 1 else []
    return [f"{name}:", *block] if block else [f"{name} = {fit(text, room)}"]


def _diff(old: str, new: str, room: int) -> list[str]:
    return _block(_compared(old, new), 2 * room, may_cut=max(len(old), len(new)) > room)


def _compared(old: str, new: str) -> list[tuple[str, str]]:
    """Each line with `-`, `+` or, if it stays, `|`. Far from a change, those are only counted."""
    before, after = old.split("\n"), new.split("\n")
    steps: list[Any] = [("replace", 0, len(before), 0, len(after))]
    if max(len(before), len(after)) <= _MAX_COMPARED:
        steps = difflib.SequenceMatcher(None, before, after).get_opcodes()
    lines = []
    for verb, start, end, new_start, new_end in steps:
        if verb != "equal":
            lines += [("-", line) for line in before[start:end]]
            lines += [("+", line) for line in after[new_start:new_end]]
        elif len(same := [("|", line) for line in before[start:end]]) > 8:
            lines += [*same[:3], (f"\\[{len(same) - 6} lines unchanged]", ""), *same[-3:]]
        else:
            lines += same
    return lines


def _block(lines: list[tuple[str, str]], room: int, *, may_cut: bool) -> list[str]:
    """Marked lines in about `room` characters, with the middle cut out if need be.

    Lines take more room than JSON. Text that would be whole as JSON is never cut for their sake.
    """
    if len(lines) <= _MAX_TEXT_LINES and sum(len(text) for _, text in lines) <= room:
        whole = [_line(mark, text, sys.maxsize) for mark, text in lines]
        if sum(map(len, whole)) <= room:
            return whole
    if not may_cut:
        return []
    ends = []
    for part in (lines[: len(lines) // 2], lines[len(lines) // 2 :][::-1]):
        shown = [_line(mark, text, max(room // 8, 20)) for mark, text in part[:_MAX_LINES]]
        sizes = itertools.accumulate(map(len, shown))
        ends.append(shown[: max(1, sum(size <= room // 2 for size in sizes))])
    cut = len(lines) - sum(map(len, ends))
    middle = [f"\\[{cut} lines cut]"] if cut else []
    return [*ends[0], *middle, *ends[1][::-1]]


def _line(mark: str, text: str, room: int) -> str:
    depth = len(text) - len(text.lstrip(" \t"))
    indent = text[:depth].replace("\t", "\u21e5   ")
    if len(indent) > _MAX_INDENT or depth == len(text):
        indent, depth = "", 0
    return f"{mark} {indent}{fit(text[depth:], room)}" if text else mark


def _open_up(rows: list[tuple[str, Any, str]], *, edits: bool) -> list[tuple[str, Any, str]]:
    """Give the members of long lists and objects their own lines, shallowest first."""
    for _ in range(4):
        opened: list[tuple[str, Any, str]] = []
        lines = len(rows)
        for name, value, text in rows:
            is_long = isinstance(value, dict | list) and (
                len(text) > _SHORT or (edits and _HOLDS_AN_EDIT.search(text))
            )
            if not is_long or lines + len(value) - 1 > _MAX_LINES:
                opened.append((name, value, text))
                continue
            lines += len(value) - 1
            if isinstance(value, dict):
                opened += [(f"{name}.{_name(key)}", v, _json(v)) for key, v in value.items()]
            else:
                opened += [(f"{name}[{n}]", v, _json(v)) for n, v in enumerate(value)]
        rows = opened
    return rows


def _name(key: str) -> str:
    return key if _PLAIN_NAME.fullmatch(key) else _json(key)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
