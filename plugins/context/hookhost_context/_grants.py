"""Consent grants: what makes one valid, and how they are stored."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

import attrs

from hookhost import Transaction

OPERATIONS = ("ingest", "query", "replay", "export")
TOP_LEVEL = 3
SCHEMA = """
CREATE TABLE context_grants (
    grant_id TEXT PRIMARY KEY,
    subject_id TEXT NOT NULL,
    grantee_id TEXT NOT NULL,
    operations TEXT NOT NULL,
    purpose TEXT NOT NULL,
    classification_max BIGINT NOT NULL,
    granted_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    authorization_ref TEXT,
    revocation_status TEXT NOT NULL
);
CREATE INDEX context_grants_by_subject ON context_grants (subject_id, grantee_id);
CREATE INDEX context_grants_by_grantee ON context_grants (grantee_id, purpose, subject_id);
"""
_CATCH_ALL = re.compile(r"((any|all|every|general)(thing|purposes?|uses?)?)?")


def is_specific(purpose: str) -> bool:
    return not _CATCH_ALL.fullmatch(re.sub(r"[\W_]", "", purpose.casefold()))


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")[:19] + "Z"


def _moment(value: str | date) -> datetime:
    """A date alone means its first moment in UTC. A time must name its zone."""
    text = value.isoformat() if isinstance(value, date) else value
    try:
        moment = datetime.fromisoformat(text)
        if moment.tzinfo is None and len(text) <= len("2030-01-01"):
            moment = moment.replace(tzinfo=UTC)
        if moment.tzinfo is not None:
            # Whole seconds, which the store's floating point holds exactly in any year.
            return moment.astimezone(UTC).replace(microsecond=0)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(
        f"{str(value)[:80]!r} is neither a date nor a time with a zone. Write 2030-01-01 or "
        "2030-01-01T09:00:00Z."
    )


def _optional_moment(value: str | date | None) -> datetime | None:
    return None if value is None else _moment(value)


def _operations(given: Iterable[str]) -> tuple[str, ...]:
    named = list(given) if isinstance(given, Iterable) else []
    if not named or any(name not in OPERATIONS for name in named):
        raise ValueError(f"operations must list one or more of {', '.join(OPERATIONS)}.")
    return tuple(name for name in OPERATIONS if name in named)


def _name(_grant: object, field: "attrs.Attribute[Any]", value: object) -> None:
    if not (isinstance(value, str) and value.strip() and len(value) <= 256 and value.isprintable()):
        raise ValueError(f"{field.name} must be 1 to 256 printable characters.")


@attrs.frozen(kw_only=True)
class ConsentGrant:
    """Permission for one actor to use what is held about one subject, for one purpose.

    Times are datetimes, dates or ISO 8601 text. Raises ValueError for an invalid field.
    """

    grant_id: str = attrs.field(validator=_name)
    subject_id: str = attrs.field(validator=_name)
    grantee_id: str = attrs.field(validator=_name)
    operations: tuple[str, ...] = attrs.field(converter=_operations)
    purpose: str = attrs.field(validator=_name)
    classification_max: int = 0
    granted_at: datetime | None = attrs.field(default=None, converter=_optional_moment)
    """When it takes effect; by default when it is added."""
    expires_at: datetime = attrs.field(converter=_moment)
    authorization_ref: str | None = attrs.field(
        default=None, validator=attrs.validators.optional(_name)
    )
    revocation_status: str = "active"

    def __attrs_post_init__(self) -> None:
        if not is_specific(self.purpose):
            raise ValueError("purpose must name one use, such as user-assistance.")
        level = self.classification_max
        if type(level) is not int or not 0 <= level <= TOP_LEVEL:
            raise ValueError("classification_max must be 0, 1, 2 or 3.")
        if self.revocation_status not in ("active", "revoked", "expired"):
            raise ValueError("revocation_status must be active, revoked or expired.")


def status(grant: ConsentGrant, now: float) -> str:
    if grant.revocation_status != "active":
        return grant.revocation_status
    if grant.expires_at.timestamp() <= now:
        return "expired"
    return "future" if grant.granted_at and grant.granted_at.timestamp() > now else "active"


def to_json(grant: ConsentGrant) -> dict[str, Any]:
    return {
        name: stamp(value.timestamp()) if isinstance(value, datetime) else value
        for name, value in attrs.asdict(grant).items()
    } | {"operations": list(grant.operations)}


class Row(NamedTuple):
    """A grant as the store has it, which is not yet known to agree with the log."""

    grant_id: str
    subject_id: str
    grantee_id: str
    operations: str
    purpose: str
    classification_max: int
    granted_at: float
    expires_at: float
    authorization_ref: str | None
    revocation_status: str


def row_of(fields: Mapping[str, Any]) -> Row:
    stored = {name: fields[name].timestamp() for name in ("granted_at", "expires_at")}
    stored["operations"] = ",".join(fields["operations"])
    return Row(*(stored.get(name, fields[name]) for name in Row._fields))


def rows(transaction: Transaction, where: str, *params: object) -> list[Row]:
    sql = f"SELECT {', '.join(Row._fields)} FROM context_grants WHERE {where}"
    return list(map(Row._make, transaction.query(sql, params)))


def find(transaction: Transaction, **columns: str) -> list[ConsentGrant]:
    where = " AND ".join(f"{name} = ?" for name in columns) or "1 = 1"
    grants = []
    for row in rows(transaction, where, *columns.values()):
        fields = row._asdict()
        fields["operations"] = fields["operations"].split(",")
        for name in ("granted_at", "expires_at"):
            fields[name] = datetime.fromtimestamp(fields[name], UTC)
        grants.append(ConsentGrant(**fields))
    return sorted(grants, key=lambda grant: (grant.granted_at, grant.grant_id))


def insert(transaction: Transaction, grant: ConsentGrant) -> ConsentGrant:
    if grant.granted_at is None:
        grant = attrs.evolve(grant, granted_at=stamp(transaction.now))
    row = row_of(attrs.asdict(grant))
    transaction.execute("INSERT INTO context_grants VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    return grant


def revoke(transaction: Transaction, grant_id: str) -> None:
    transaction.execute(
        "UPDATE context_grants SET revocation_status = 'revoked' WHERE grant_id = ?", (grant_id,)
    )
