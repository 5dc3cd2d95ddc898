"""Lays out arguments for a person, so that none can hide another or pass for our own words.

Each value is JSON on a line of its own. Our marks start with a backslash and a bracket, which
JSON text cannot hold, since it doubles every backslash.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from hookhost import printable

MAX_ARGUMENTS = 64
_MAX_LINES = 40
_MAX_EFFECTS, _EFFECT_ROOM = 20, 300
_ORDER = {kind: n for n, kind in enumerate(["send", "delete", "write", "run", "read"])}
_ROOM = 4000
_NAME_ROOM = 80
_SHORT = 100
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
    more = len(lines) - _MAX_EFFECTS
    return [*lines[:_MAX_EFFECTS], f"\\[and {more} more]"] if more > 0 else lines


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def lay_out(arguments: Mapping[str, Any]) -> list[str]:
    """`name = value` lines. Short values are always whole, and long ones share what is left."""
    rows = _open_up([(_name(key), value, _json(value)) for key, value in arguments.items()])
    left, room = _ROOM, _ROOM
    sizes = sorted(len(_spell(text[: _ROOM + 1])) for *_, text in rows)
    for done, size in enumerate(sizes):
        if size > (room := left // (len(sizes) - done)):
            break
        left -= size
    return [f"{fit(name, _NAME_ROOM)} = {fit(text, room)}" for name, _, text in rows]


def _open_up(rows: list[tuple[str, Any, str]]) -> list[tuple[str, Any, str]]:
    """Give the members of long lists and objects their own lines, shallowest first."""
    for _ in range(4):
        opened: list[tuple[str, Any, str]] = []
        lines = len(rows)
        for name, value, text in rows:
            is_long = isinstance(value, dict | list) and len(text) > _SHORT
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
