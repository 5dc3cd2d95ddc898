"""Short forms of ids: any start or end of four hex digits or more that names only one."""

import re
from collections.abc import Sequence

from hookhost import HookhostError, Transaction

from . import _read
from ._filters import LIKE, member
from ._formats import Tampered

_SHORT_FORM = re.compile(r"[0-9a-f-]{4,35}")
_GROUPS = (8, 4, 4, 4, 12)
_MAX_LISTED = 10


def short(name: str) -> str:
    """The end of an id. Ids that were made in the same second have the same start."""
    return name[-8:] if re.fullmatch(r"[0-9a-f-]{32,}", name) else name


def audit_id(transaction: Transaction, given: str) -> str:
    """The whole id for a short form. Text that matches no id is returned as it is."""
    text = _read.bare(given)
    if not _SHORT_FORM.fullmatch(text) or len(digits := text.replace("-", "")) < 4:
        return given
    start, end = _grouped(digits, _GROUPS), _grouped(digits[::-1], _GROUPS[::-1])[::-1]
    rows = transaction.query(
        "SELECT DISTINCT id FROM audit_log WHERE id LIKE ? OR id LIKE ? LIMIT ?",
        (f"{start}%", f"%{end}", _MAX_LISTED + 1),
    )
    if len(rows) <= 1:
        return str(rows[0][0]) if rows else given
    found = (_read.records(transaction, id=each)[-1] for (each,) in sorted(rows))
    lines = [f"{r['id']}  {r['time'][:19]}Z  {r.get('tool') or r['type']!s:.64}" for r in found]
    raise _ambiguous(given, "records", lines)


def _grouped(digits: str, sizes: Sequence[int]) -> str:
    parts = []
    for size in sizes:
        parts.append(digits[:size])
        digits = digits[size:]
    return "-".join(filter(None, parts)) + digits


def session(transaction: Transaction, given: str) -> str:
    """As `audit_id`, for a session. An exact match wins."""
    if not _SHORT_FORM.fullmatch(given.lower()) or len(given) >= 32:
        return given
    if given != (lower := given.lower()) and not _has_session(transaction, given):
        return given if (name := session(transaction, lower)) == lower else name
    # A record's members are sorted, so `time` follows `session`.
    patterns = [f'%"session":"{given}%', f'%{given}","time":%']
    found, before = list[str](), _read.END
    while len(found) <= _MAX_LISTED and given not in found:
        rows = transaction.query(
            f"SELECT position, record FROM audit_log WHERE position < ? "
            f"AND (record {LIKE} OR record {LIKE}){f' AND record NOT {LIKE}' * len(found)} "
            "ORDER BY position DESC LIMIT 1",
            (before, *patterns, *(f'%{member("session", n)},"time":%' for n in found)),
        )
        if not rows:
            break
        before = rows[0][0]
        try:
            name = str(_read.parse(*rows[0]).get("session"))
        except Tampered:  # The command that reads this session reports the damage.
            continue
        if name not in found and (name.startswith(given) or name.endswith(given)):
            found.append(name)
    if len(found) > _MAX_LISTED and given not in found:
        found += [given] * _has_session(transaction, given)
    if given in found or not found:
        return given
    if len(found) > 1:
        raise _ambiguous(given, "sessions", found)
    return found[0]


def _has_session(transaction: Transaction, name: str) -> bool:
    sql = f"SELECT 1 FROM audit_log WHERE record {LIKE} LIMIT 1"
    return bool(transaction.query(sql, (f'%"session":"{name}","time":%',)))


def _ambiguous(given: str, what: str, lines: list[str]) -> HookhostError:
    shown = lines[:_MAX_LISTED] + ["and more"] * (len(lines) > _MAX_LISTED)
    return HookhostError("\n  ".join([f"{given} fits several {what}. Give more of it:", *shown]))
