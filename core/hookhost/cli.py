"""What a plugin's subcommands need: a host, and output that is safe for a terminal.

A subcommand is a click command, named by an entry point in the group `hookhost.cli`.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import click

from ._cli.main import main
from ._errors import HookhostError
from ._host import Host
from ._stdout import claim_stdout
from ._values import printable

__all__ = ["confirm", "echo", "echo_json", "echo_table", "main", "parse_arguments", "pass_host"]

_config_option = click.option("--config", metavar="FILE", help="The config file to use.")
_enable_option = click.option(
    "--enable", metavar="NAME", multiple=True, help="Turn on an optional plugin."
)
_actor_option = click.option("--actor", metavar="NAME", help="Who is calling.")


def _config(given: str | None) -> str | None:
    """`--config` may stand before the subcommand or after it."""
    return given or click.get_current_context().find_root().params.get("config")


def pass_host(
    *,
    only: Sequence[str] = (),
    also: Sequence[str] = (),
    enable: Sequence[str] = (),
    plugins: Sequence[Any] = (),
    tools: bool = False,
) -> Callable[[Callable[..., Awaitable[int | None]]], Callable[..., None]]:
    """Run an `async def` command with a started host as its first argument.

    What it returns is the exit status; a `HookhostError` is printed and exits with 2. Adds the
    option `--config` and, unless `only` is given, `--enable` and `--actor`.

    Args:
        only: Load just these plugins and those they require. Such a host takes no calls, and
            works while other plugins are broken.
        also: With `only`, these too if the config has them on.
        enable: Plugins to turn on whatever the config says.
        plugins: More plugins, given in code.
        tools: Whether to register tools, which may start their servers.
    """
    always = tuple(enable)

    def decorate(command: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
        async def run(host: Host, options: dict[str, Any]) -> int | None:
            if (task := asyncio.current_task()) and sys.platform != "win32":
                for number in (signal.SIGTERM, signal.SIGHUP):
                    asyncio.get_running_loop().add_signal_handler(number, task.cancel)
            async with host:
                return await command(host, **options)

        @functools.wraps(command)
        def invoke(
            config: str | None, enable: Sequence[str] = (), actor: str | None = None, **options: Any
        ) -> None:
            claim_stdout()
            host = Host._load(
                _config(config),
                (*always, *enable),
                plugins,
                tools=tools,
                actor=actor,
                only=only,
                also=also,
            )
            try:
                sys.exit(asyncio.run(run(host, options)) or 0)
            except asyncio.CancelledError:
                raise click.Abort from None

        return _config_option(invoke if only else _enable_option(_actor_option(invoke)))

    return decorate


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


def echo_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write aligned columns to standard output. On a terminal, the last one is cut to fit."""
    table = [[printable(str(cell)) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    room = sys.maxsize
    with contextlib.suppress(OSError):
        columns = os.get_terminal_size(claim_stdout()).columns or 80
        room = max(24, columns - sum(widths[:-1]) - 2 * len(widths))
    for *cells, last in table:
        last = last if len(last) <= room else last[: room - 1] + "…"
        _write("  ".join([*map(str.ljust, cells, widths), last]).rstrip() + "\n")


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


def parse_arguments(pairs: Iterable[str]) -> dict[str, Any]:
    """Read `NAME=TEXT` and `NAME:=JSON` words. A tool's schema converts text where it can."""
    arguments: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        key = name.removesuffix(":")
        if not (key and equals):
            raise HookhostError(f"{pair[:80]!r} is not an argument. Write NAME=VALUE.")
        if key in arguments:
            raise HookhostError(f'{key} is given twice. For a list, write {key}=\'["a", "b"]\'.')
        try:
            arguments[key] = text if key == name else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise HookhostError(f"{key}:= must be followed by JSON ({error}).") from None
    return arguments
