"""The one way to write an age or a time on the command line."""

import contextlib
import re
from datetime import UTC, date, datetime, time, timedelta

import click

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_LONGEST = timedelta(days=10**6)


def parse_when(text: str) -> timedelta | datetime:
    """Read an age such as `90d`, or a moment, which is local time unless it has a zone.

    A moment is an ISO 8601 date or time, `today`, `yesterday`, or a time of today such as `9:30`.
    Give this to a click option as its `type`, or call it: it raises `click.BadParameter`.
    """
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if match := re.fullmatch(r"([0-9]+) ?([smhdw])", text):
            if (age := timedelta(**{_UNITS[match[2]]: int(match[1])})) <= _LONGEST:
                return age
        else:
            return _moment(text).astimezone(UTC)
    raise click.BadParameter(
        "it is neither a date, a time nor an age. Write an age in s, m, h, d or w, as in 90d, or a "
        "time such as today, 9:30, 2026-03-01 or 2026-03-01T09:30Z."
    )


def _moment(text: str) -> datetime:
    if text in _DAYS_AGO:
        return datetime.combine(date.today() - timedelta(days=_DAYS_AGO[text]), time())
    if match := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})", text):
        return datetime.combine(date.today(), time(int(match[1]), int(match[2])))
    return datetime.fromisoformat(text)
