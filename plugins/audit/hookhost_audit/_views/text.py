"""A record's fields as people read them, for the terminal and the report."""

import sys
import unicodedata
from datetime import datetime

from hookhost import printable

from .._filters import would_be_refused
from .._read import Record


def took(micros: object) -> str:
    if type(micros) is not int or not 0 <= micros < 2**53:
        return ""
    if micros < 10**6:
        return f"{micros / 1e3:.{int(micros < 10**4)}f} ms"
    return f"{micros / 1e6:,.{int(micros < 10**7)}f} s"


def cause(record: Record) -> str:
    if code := record.get("code"):
        return f"{code} ({plugin})" if (plugin := record.get("plugin")) else str(code)
    return "would_refuse (policy)" if would_be_refused(record) else ""


def tool_of(record: Record) -> str:
    return "(a result)" if record.get("tool") is None else str(record["tool"])


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def local_time(time: str) -> str:
    try:
        return datetime.fromisoformat(time).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError):
        return time


def columns_of(text: str) -> int:
    """How wide it is on a terminal."""
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide


def cut(text: object, width: int) -> str:
    shown = printable(str(text)[: width + 1])
    if columns_of(shown) <= width:
        return shown
    shown = shown[: max(0, width - 1)]
    while shown and (over := columns_of(shown) - width + 1) > 0:
        shown = shown[: -((over + 1) // 2)]
    return f"{shown}…"


def say(text: str) -> None:
    """Print a remark on standard error."""
    print(f"hookhost: {printable(text)}", file=sys.stderr, flush=True)
