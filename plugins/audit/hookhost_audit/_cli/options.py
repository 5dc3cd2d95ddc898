"""Options that several of the commands share."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import attrs
import click

from hookhost import HookhostError

from .._files import read_text
from .._filters import Filters, moment_ago
from .._formats import Checkpoint, Verifier, as_printed, unquoted
from .._read import OUTCOMES

F = TypeVar("F", bound=Callable[..., Any])
ANY_FILE = click.Path(readable=False)
"""Checks nothing, but has a shell complete the names of files."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _key_in(text: str) -> Verifier:
    try:
        return Verifier.parse(text.strip())
    except ValueError:  # Mail may have wrapped or quoted it. Its id works as a checksum.
        return Verifier.parse("".join(unquoted(text)))


def verifier(_context: object, _option: object, text: str | None) -> Verifier | None:
    if text is None:
        return None
    try:
        try:  # The text comes first: a file must not be able to stand in for a key by its name.
            return _key_in(text)
        except ValueError:
            if "+" in text and not os.path.exists(text):
                raise
        return _key_in(read_text(Path(text), "key"))
    except ValueError as error:
        raise click.BadParameter(
            f"{error}. Give the line that `hookhost key` prints, or a file that holds it."
        ) from None


def saved_checkpoint(_context: object, _option: object, path: str | None) -> Checkpoint | None:
    if path is None:
        return None
    try:
        return Checkpoint.parse(as_printed(read_text(Path(path), "checkpoint")))
    except ValueError as error:
        raise HookhostError(
            f"{path} is not a checkpoint: {error}. Save one with `hookhost checkpoint > FILE`."
        ) from None


def key_option(**more: Any) -> Callable[[F], F]:
    text = "The verifier key to trust, or a file that holds it."
    return click.option("--key", metavar="KEY", type=ANY_FILE, callback=verifier, help=text, **more)


_FILTER_OPTIONS = [
    click.option("--tool", metavar="GLOB", help="Only calls to these tools."),
    click.option("--actor", metavar="NAME", help="Only calls by this actor."),
    click.option("--session", metavar="ID", help="Only calls in this session."),
    click.option("--outcome", type=click.Choice(OUTCOMES), help="Only calls that ended so."),
    click.option(
        "--since", metavar="WHEN", type=moment_ago, help="An age (12h), today, 9:30 or a date."
    ),
    click.option("--until", metavar="WHEN", type=moment_ago, help="Only calls before then."),
    click.option(
        "--path", metavar="PATH", type=ANY_FILE, help="Only calls on this file, folder or glob."
    ),
    click.option("--destination", metavar="NAME", help="Only calls to this host or address."),
    click.option("--text", metavar="TEXT", help="Only calls with this in their arguments."),
    click.option(
        "--would-refuse",
        is_flag=True,
        default=None,
        help="Only calls that a policy in shadow mode would have refused.",
    ),
]


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that choose calls, and passes them on as `filters`."""

    @functools.wraps(command)
    def invoke(**options: Any) -> None:
        chosen = {field.name: options.pop(field.name) for field in attrs.fields(Filters)}
        command(filters=Filters(**chosen), **options)

    return functools.reduce(lambda inner, add: add(inner), reversed(_FILTER_OPTIONS), invoke)
