"""The options that commands share, and how a command gets its host or its store."""

import asyncio
import functools
import json
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import attrs
import click

from .._config.file import ConfigFile, config_path
from .._config.settings import Config, store_location
from .._host.host import Host
from .._model.errors import HookhostError
from .._plugins.selection import select_plugins
from .._runtime.signals import until_signalled
from .._runtime.streams import claim_stdout
from .._store.store import Store

Command = Callable[..., Awaitable[int | None]]

config_option = click.option(
    "--config", metavar="FILE", type=click.Path(readable=False), help="The config file to use."
)
enable_option = click.option(
    "--enable", metavar="NAME", multiple=True, help="Turn on an optional plugin."
)
actor_option = click.option("--actor", metavar="NAME", help="Who is calling.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def named_config(given: str | None) -> str | None:
    """`--config` may stand before the subcommand or after it."""
    return given or click.get_current_context().find_root().params.get("config")


def config_file(given: str | None) -> tuple[Path, bool]:
    """The place of this command's config, and whether somebody named it. `given` is `--config`."""
    return config_path(named_config(given))


def _exit_with(command: Coroutine[Any, Any, int | None]) -> NoReturn:
    try:
        sys.exit(asyncio.run(until_signalled(command, ["SIGTERM", "SIGHUP"])) or 0)
    except asyncio.CancelledError:
        raise click.Abort from None


def pass_host(
    *,
    only: Sequence[str] = (),
    also: Sequence[str] = (),
    enable: Sequence[str] = (),
    plugins: Sequence[Any] = (),
    tools: bool = False,
    without: Sequence[str] = (),
    edit: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> Callable[[Command], Callable[..., None]]:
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
        without: Leave these plugins out. As with `only`, the host takes no calls.
        edit: Gets the config's tables, and returns those to use.
    """
    always = tuple(enable)

    def decorate(command: Command) -> Callable[..., None]:
        async def run(host: Host, options: dict[str, Any]) -> int | None:
            async with host:
                return await command(host, **options)

        @functools.wraps(command)
        def invoke(
            config: str | None, enable: Sequence[str] = (), actor: str | None = None, **options: Any
        ) -> None:
            claim_stdout()
            file = ConfigFile.load(named_config(config), (*always, *enable), edit, lenient=True)
            read = Config.resolve(file, actor)
            chosen = select_plugins(read, plugins, tools=tools, only=only, also=also)
            if without:
                wanted = [name for name in chosen.wanted if name not in without]
                chosen = attrs.evolve(chosen, wanted=wanted, complete=False)
            _exit_with(run(Host(chosen), options))

        return config_option(invoke if only else enable_option(actor_option(invoke)))

    return decorate


def pass_store(command: Command) -> Callable[..., None]:
    """As `pass_host`, for a command that needs only the store. No plugin is loaded, and the rest
    of the config need not be valid, so that nothing can stand in the way of a revocation."""

    async def run(store: Store, options: dict[str, Any]) -> int | None:
        try:
            return await command(store, **options)
        finally:
            await store.close()

    @functools.wraps(command)
    def invoke(config: str | None, **options: Any) -> None:
        if (location := store_location(ConfigFile.load(named_config(config)))) is None:
            raise HookhostError("The store is in memory. Unset HOOKHOST_DEV, or set [host] store.")
        _exit_with(run(Store(location, {}), options))

    return config_option(invoke)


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
