"""What the commands share."""

from collections.abc import Sequence
from pathlib import Path

import attrs
import click

from hookhost import HookhostError, Host

from .._sets import NOTE, PolicySet, known_ids, site_sets
from .._settings import Settings

NO_POLICY = (
    'No policy is on. Add [policy] with packs = ["coding"] or files = ["..."] to the config.'
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
files_argument = click.argument("files", metavar="[FILE ...]", nargs=-1, type=Path)
site_option = click.option(
    "--site", "for_site", is_flag=True, help="The files and packs replace the site's."
)
pack_option = click.option(
    "--pack", "packs", metavar="NAME", multiple=True, help="In place of [policy] packs."
)


def drafts(
    host: Host, files: Sequence[Path] = (), packs: Sequence[str] = (), for_site: bool = False
) -> list[PolicySet]:
    """The sets of the config, with the files and packs that a command names in place of one's."""
    sets, own = site_sets(host), host.read_settings("policy", Settings)
    if for_site and not sets:
        raise HookhostError("No site config has [policy]. Name one in HOOKHOST_SITE.")
    if for_site:
        first = sets[0]
        sets[0] = PolicySet(host, _with(first.settings, files, packs), first.note, first.site)
    else:
        own = _with(own, files, packs)
    if sets and own.disable:  # It may name the site's rules, to no effect.
        own = attrs.evolve(own, disable=tuple(known_ids(own)))
    if not own.is_empty:
        sets.append(PolicySet(host, own, NOTE))
    if not sets:
        raise HookhostError(NO_POLICY)
    return sets


def _with(settings: Settings, files: Sequence[Path], packs: Sequence[str]) -> Settings:
    settings = attrs.evolve(
        settings, files=tuple(files or settings.files), packs=tuple(packs or settings.packs)
    )
    if settings.disable and (files or packs):  # A rule that is switched off may be in what went.
        return attrs.evolve(settings, disable=tuple(known_ids(settings)))
    return settings
