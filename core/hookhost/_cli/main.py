"""The command group. It imports only the subcommand that is asked for."""

import contextlib
import gc
import logging
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import click
from importlib_metadata import EntryPoint

from .._model.errors import HookhostError, describe, suggest
from .._model.text import printable
from .._model.version import __version__
from .._plugins.discovery import entry_points, is_namesake

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def _subcommands() -> dict[str, tuple[str, EntryPoint]]:
    """An entry point's name is `command - summary`, so that `--help` imports no plugin."""
    found: dict[str, tuple[str, EntryPoint]] = {}
    for point in entry_points("hookhost.cli"):
        name, _, summary = point.name.partition(" - ")
        first = found.setdefault(name, (summary, point))[1]
        was_taken, takes = (is_namesake("command", name, each.module) for each in (first, point))
        if first is not point and was_taken == takes:
            raise HookhostError(
                f"The command {name!r} comes from both {first.module} and {point.module}. "
                "Uninstall one."
            )
        if takes:
            found[name] = summary, point
    return found


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_subcommands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = _subcommands()
        if cmd_name not in known:
            if ctx.resilient_parsing:  # A shell asks for completions, and must get no error.
                return None
            ctx.fail(f"No such command {cmd_name!r}.{suggest(cmd_name, known)}")
        point = known[cmd_name][1]
        try:
            with contextlib.redirect_stdout(sys.stderr):
                command: click.Command = point.load()
        except Exception as error:
            raise HookhostError(f"Cannot load {point.value}: {describe(error)}") from error
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """click's own would import every command, for its summary."""
        from click.shell_completion import CompletionItem

        commands = [
            CompletionItem(name, help=summary)
            for name, (summary, _) in _subcommands().items()
            if name.startswith(incomplete)
        ]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (summary, _) in _subcommands().items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--config", metavar="FILE", type=click.Path(readable=False), help="The config file to use."
)
@click.version_option(__version__, message="hookhost %(version)s")
def hookhost(config: str | None) -> None:
    """An MCP server made of plugins: every tool call passes through the same hooks.

    Exit status: 0 success, 1 a refusal or a failed check, 2 wrong usage or could not run.

    \b
    Completion in bash (likewise zsh_source; for fish, pipe fish_source to `source`):
      eval "$(_HOOKHOST_COMPLETE=bash_source hookhost)"
    """


class _Format(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"hookhost: {printable(record.getMessage(), multiline=True)}"


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run the `hookhost` command with these arguments, by default the process's own, and exit."""
    # Imports and calls leave few cycles, and at Python's usual threshold collecting slows both.
    gc.set_threshold(50_000)
    handler = logging.StreamHandler()
    handler.setFormatter(_Format())
    logging.getLogger("hookhost").addHandler(handler)
    logging.getLogger("hookhost").propagate = False
    try:
        sys.exit(hookhost.main(args, prog_name="hookhost", standalone_mode=False))
    except click.ClickException as error:
        error.show()
    except (click.Abort, KeyboardInterrupt):
        print("hookhost: interrupted.", file=sys.stderr)
    except Exception as error:
        if os.environ.get("HOOKHOST_DEBUG") == "1":
            raise
        hint = "" if isinstance(error, HookhostError) else " (HOOKHOST_DEBUG=1 shows where)"
        print(f"hookhost: {printable(describe(error), multiline=True)}{hint}", file=sys.stderr)
    sys.exit(2)
