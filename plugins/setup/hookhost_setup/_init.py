"""`hookhost init`."""

import difflib
import importlib.util
import json
import os
import shlex
import sys
from collections.abc import Sequence
from importlib import resources

import click

from hookhost import HookhostError, printable
from hookhost.cli import config_file, echo

from ._packages import entry_points


@click.command()
@click.option(
    "--pack", "packs", metavar="NAME", multiple=True, help="Use a pack of rules, such as coding."
)
@click.option(
    "--config", metavar="FILE", type=click.Path(readable=False), help="The config file to use."
)
def init(config: str | None, packs: Sequence[str]) -> None:
    """Write a starter config. An existing file is left alone."""
    _check_packs(packs)
    path, is_named = config_file(config)
    listed = json.dumps(list(dict.fromkeys(packs)), ensure_ascii=False)
    text = _template("daily.toml").format(packs=listed) if packs else _template("starter.toml")
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text.encode())
    except FileExistsError:
        edit = f"Add packs = {listed} to its [policy] table" if packs else "Edit it"
        raise HookhostError(
            f"{path} exists already. {edit}, or name another with --config."
        ) from None
    except OSError as error:
        raise HookhostError(f"Cannot write {path}: {error.strerror}.") from None
    wrote = f"Wrote {printable(str(path))}."
    if not packs:
        return echo(f"{wrote} Add your tools to it, then run `hookhost tools`.")
    echo(f"{wrote} `hookhost policy show` prints its rules. Next, run:\n")
    if importlib.util.find_spec("cedarpy") is None:
        echo(f"    {shlex.quote(sys.executable)} -m pip install 'cedarpy>=4.12'")
    named = f" --config {shlex.quote(str(path))}" if is_named else ""
    return echo(f"    hookhost install claude-code --hooks{named}")


def _template(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _check_packs(packs: Sequence[str]) -> None:
    known = [point.name for point in entry_points("hookhost.policies")]
    for name in packs:
        if name not in known:
            advice = f"Install its package, or use: {', '.join(known)}."
            if close := difflib.get_close_matches(name[:128], known, n=1):
                advice = f"Did you mean {close[0]!r}?"
            raise HookhostError(f"No policy pack is named {name!r}. {advice}")
