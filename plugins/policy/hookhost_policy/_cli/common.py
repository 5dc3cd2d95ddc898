"""What the commands share."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import attrs
import click

from hookhost import HookhostError, Host

from .._settings import Settings, follow

NO_POLICY = (
    'No policy is on. Add [policy] with packs = ["coding"] or files = ["..."] to the config.'
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
files_argument = click.argument("files", metavar="[FILE ...]", nargs=-1, type=Path)
pack_option = click.option(
    "--pack", "packs", metavar="NAME", multiple=True, help="In place of [policy] packs."
)


def draft(host: Host, files: Sequence[Path] = (), packs: Sequence[str] = ()) -> Settings:
    """The `[policy]` table, with the files and packs that a command names in place of its own."""
    settings: Settings | None = host.read_settings("policy", Settings | None)
    if not (settings or files or packs):
        raise HookhostError(NO_POLICY)
    if settings is None:
        return Settings(files=tuple(files), packs=tuple(packs))
    settings = attrs.evolve(
        settings, files=tuple(files or settings.files), packs=tuple(packs or settings.packs)
    )
    if settings.disable and (files or packs):  # A rule that is switched off may be in what went.
        sources = follow(settings).sources()
        from .._parse import parse

        with contextlib.suppress(HookhostError):  # The command reports it.
            names = {statement.name for source in sources for statement in parse(source)}
            return attrs.evolve(
                settings, disable=tuple(filter(names.__contains__, settings.disable))
            )
    return settings
