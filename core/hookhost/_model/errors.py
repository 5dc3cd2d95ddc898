"""Errors and findings, whose text is meant for a person or a model to read."""

from collections.abc import Iterable
from typing import Literal

import attrs


class HookhostError(Exception):
    """A fault whose message names the cause and the next step. Shown without a traceback."""


class StoreError(HookhostError):
    """The store could not be read or written."""


class Denied(HookhostError):
    """Refuses a call. `code` and `retry_after` (seconds) reach the client in `_meta`."""

    # Defaults for a subclass that does not call `__init__`, such as a dataclass.
    code: str = "denied"
    retry_after: float | None = None

    def __init__(self, message: str, *, code: str = "denied", retry_after: float | None = None):
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after


class ToolError(HookhostError):
    """A tool's own failure, which the model should read and act on."""

    code: str = "tool_error"

    def __init__(self, message: str, *, code: str = "tool_error"):
        super().__init__(message)
        self.code = code


@attrs.frozen
class Finding:
    """One line of `hookhost doctor`. Anything but `ok` should come with a `fix`."""

    status: Literal["ok", "warning", "problem"]
    message: str
    fix: str = ""


def all_or_length(text: str, limit: int) -> str:
    """The text, or only its length if it is too long. Cutting could leave half a secret, which
    a redact hook would not recognise."""
    return text if len(text) <= limit else f"({len(text)} characters)"


def text_of(value: object) -> str:
    """`str(value)`, or "" if a plugin's `__str__` is broken."""
    try:
        return str.__str__(str(value))
    except BaseException:
        return ""


def code_of(error: Denied | ToolError) -> str:
    """The code as text. A plugin may have put anything there, such as an enum."""
    try:
        code = text_of(error.code)
    except BaseException:
        code = ""
    return code or ("denied" if isinstance(error, Denied) else "tool_error")


def describe(error: BaseException) -> str:
    """One line for any exception."""
    name, text = type(error).__name__, all_or_length(text_of(error), 2**16)
    return (
        text if text and isinstance(error, HookhostError) else f"{name}: {text}" if text else name
    )


def misspelt(name: str, known: Iterable[str]) -> str | None:
    """The known name that was surely meant: one that is nearly the same, or only has a prefix."""
    import difflib

    names = sorted(known)
    close = difflib.get_close_matches(name[:128], names, n=1, cutoff=0.8)
    return next(iter(close or [each for each in names if each.endswith(f"_{name}")]), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, led by a space, that names the nearest known name or else lists them."""
    import difflib

    names = sorted(known)
    if close := difflib.get_close_matches(name[:128], names, n=1):
        return f" Did you mean {close[0]!r}?"
    return f" Known: {', '.join(names)}." if 0 < len(names) <= 20 else ""
