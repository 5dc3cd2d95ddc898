"""Output that is safe for a terminal, progress, and the y/N question."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .._model.errors import HookhostError
from .._model.text import printable
from .._runtime.streams import claim_stdout


def _write(text: str) -> None:
    data, fd = memoryview(text.encode(errors="backslashreplace")), claim_stdout()
    while data:
        data = data[os.write(fd, data) :]


def echo(text: str) -> None:
    """Write a line to standard output, with control characters spelled out.

    Use it in place of `print`, which goes to standard error once a host is loaded.
    """
    _write(printable(text, multiline=True) + "\n")


def echo_json(value: Any, *, indent: int | None = 2) -> None:
    """Write a value as ASCII JSON to standard output."""
    _write(json.dumps(value, indent=indent) + "\n")


def terminal_width() -> int | None:
    """The columns of the terminal that standard output goes to, or None if it goes elsewhere."""
    try:
        return os.get_terminal_size(claim_stdout()).columns or 80
    except OSError:
        return None


def echo_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write aligned columns to standard output. On a terminal, the last one is cut to fit."""
    table = [[printable(str(cell)) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    room = max(24, (terminal_width() or sys.maxsize) - sum(widths[:-1]) - 2 * len(widths))
    for *cells, last in table:
        last = last if len(last) <= room else last[: room - 1] + "…"
        _write("  ".join([*map(str.ljust, cells, widths), last]).rstrip() + "\n")


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Show long work on standard error, if that is a terminal, and clear the line at the end.

    It gives a function `show(done, total)`, which is cheap and may be called from any one thread.
    """
    on_a_terminal, shown = sys.stderr is not None and sys.stderr.isatty(), ""

    def draw(line: str) -> None:
        nonlocal shown
        if on_a_terminal and line != shown:
            with contextlib.suppress(OSError):  # A closed terminal is no reason to stop the work.
                print(f"\r{line:{len(shown)}}\r", end="", file=sys.stderr, flush=True)
            shown = line

    label = printable(label)
    draw(f"{label}…")
    try:
        yield lambda done, total: draw(f"{label}: {100 * done // max(done, total, 1)}%")
    finally:
        draw("")


def confirm(question: str) -> bool:
    """Ask y/N on a terminal, before widening what an agent may do. Raises without a terminal."""
    if sys.stdin is None or not sys.stdin.isatty():
        raise HookhostError(
            "This command must be confirmed by a person at a terminal, and there is none here. "
            "If you are an agent, ask the person to run it."
        )
    # The loop's own Ctrl-C handling could not interrupt this read.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        print(f"{printable(question, multiline=True)} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")
    except KeyboardInterrupt:
        return False
    finally:
        signal.signal(signal.SIGINT, previous)
