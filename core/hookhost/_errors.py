"""The exceptions whose text is meant for a person or a model to read."""

from collections.abc import Iterable


class HookhostError(Exception):
    """A fault whose message names the cause and the next step. Shown without a traceback."""


class StoreError(HookhostError):
    """The store could not be read or written."""


class Denied(HookhostError):
    """Refuses a call. `code` and `retry_after` (seconds) reach the client in `_meta`."""

    def __init__(self, message: str, *, code: str = "denied", retry_after: float | None = None):
        super().__init__(message)
        self.code = code
        self.retry_after = retry_after


class ToolError(HookhostError):
    """A tool's own failure, which the model should read and act on."""

    def __init__(self, message: str, *, code: str = "tool_error"):
        super().__init__(message)
        self.code = code


def whole(text: str, limit: int) -> str:
    """All of `text` or none of it: a redact hook could not recognise half a secret."""
    return text if len(text) <= limit else f"({len(text)} characters)"


def describe(error: BaseException) -> str:
    """One line for any exception, including one whose `__str__` is broken."""
    try:
        text = whole(str(error), 2**16)
    except Exception:
        text = ""
    if isinstance(error, HookhostError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence, led by a space, that names the nearest known name or else lists them."""
    import difflib

    names = sorted(known)
    if close := difflib.get_close_matches(name[:128], names, n=1):
        return f" Did you mean {close[0]!r}?"
    return f" Known: {', '.join(names)}." if 0 < len(names) <= 20 else ""
