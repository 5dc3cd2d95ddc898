"""Options that several of the commands share."""

import contextlib
import functools
import os
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import click

from hookhost import HookhostError

from ._files import read_text
from ._formats import Checkpoint, Verifier, as_printed, unquoted
from ._read import OUTCOMES, Filters

F = TypeVar("F", bound=Callable[..., Any])
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def moment(context: object, option: object, text: str | None) -> datetime | None:
    when = age_or_time(context, option, text)
    return datetime.now(UTC) - when if isinstance(when, timedelta) else when


def age_or_time(_context: object, _option: object, text: str | None) -> timedelta | datetime | None:
    """An age such as `90d`, or an ISO 8601 date or time, which is local unless it says."""
    if text is None:
        return None
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if not (match := re.fullmatch(r"([0-9]+) ?([smhdw])", text)):
            return datetime.fromisoformat(text).astimezone(UTC)
        age = timedelta(**{_UNITS[match[2]]: int(match[1])})
        if age < datetime.now(UTC) - datetime.min.replace(tzinfo=UTC):
            return age
    raise click.BadParameter(
        "write an age such as 30m, 12h or 90d, or a time such as 2026-03-01 or 2026-03-01T09:30Z."
    )


def _key_in(text: str) -> Verifier:
    try:
        return Verifier.parse(text.strip())
    except ValueError:  # It may have been through mail. Its id shows whether it is still whole.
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
    return click.option("--key", metavar="KEY", callback=verifier, help=text, **more)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that choose calls, and passes them on as `filters`."""

    @click.option("--tool", metavar="NAME", help="Only calls to this tool.")
    @click.option("--actor", metavar="NAME", help="Only calls by this actor.")
    @click.option("--session", metavar="ID", help="Only calls in this session.")
    @click.option("--outcome", type=click.Choice(OUTCOMES), help="Only calls that ended so.")
    @click.option("--since", metavar="WHEN", callback=moment, help="An age (12h) or a date.")
    @functools.wraps(command)
    def invoke(**options: Any) -> None:
        chosen = {name: options.pop(name) for name in ("tool", "actor", "session", "outcome")}
        command(filters=Filters(**chosen, since=options.pop("since")), **options)

    return invoke
