"""`hookhost consent`, `erase` and `export`."""

import contextlib
import secrets
import shlex
import sys
import time
from datetime import UTC, date, datetime, timedelta
from typing import Any

import click

from hookhost import Denied, HookhostError, Host, StoreError, Transaction, printable
from hookhost.cli import confirm, echo, echo_json, echo_table, parse_when, pass_host
from hookhost_audit import Mentions, terminal_account

from . import _grants
from ._admin import Admin, everything_about, require_new_id
from ._aliases import aliases
from ._grants import ConsentGrant
from ._proof import Proofs

_LEVELS = ("public", "internal", "identifies a person", "highly sensitive")
_COLUMNS = {
    "ID": "grant_id",
    "STATUS": "status",
    "SUBJECT": "subject_id",
    "GRANTEE": "grantee_id",
    "LEVEL": "classification_max",
    "EXPIRES": "expires_at",
    "OPERATIONS": "operations",
    "PURPOSE": "purpose",
}
_with_host = pass_host(only=["context"])
_mentions_option = click.option(
    "--mentions",
    metavar="TEXT",
    multiple=True,
    help="Another name or address of the subject, to find in other tools' calls. Repeatable.",
)


def _admin(host: Host) -> Admin:
    if host.store.in_memory:
        raise HookhostError(
            "The store is in memory, so this would reach no server. Unset HOOKHOST_DEV, or name a "
            "file in [host] store."
        )
    return Admin(host, "terminal", terminal_account()[0])


def _expiry(text: str) -> date:
    with contextlib.suppress(ValueError):
        return date.fromisoformat(text)  # A grant's date is in UTC, wherever it is given.
    when = parse_when(text)
    return datetime.now(UTC) + when if isinstance(when, timedelta) else when


@click.group()
def consent() -> None:
    """Grant, list and revoke consent. A change reaches running servers at once."""


@consent.command()
@click.option("--id", "grant_id", help="A new name for the grant; by default a random one.")
@click.option("--subject", required=True, help="Whom or what the data is about.")
@click.option("--grantee", help="The actor who may use it; by default [host] actor.")
@click.option("--purpose", required=True, help="The one use that is allowed.")
@click.option("--operations", required=True, help="Some of ingest,query,replay,export.")
@click.option("--classification-max", "level", type=int, default=0, help="0 (default) to 3.")
@click.option(
    "--expires",
    metavar="WHEN",
    required=True,
    type=_expiry,
    help="An age such as 90d, a date (UTC) or a time.",
)
@click.option("--authorization-ref", help="Where the subject's agreement is on file.")
@_with_host
async def grant(
    host: Host,
    grant_id: str | None,
    subject: str,
    grantee: str | None,
    purpose: str,
    operations: str,
    level: int,
    expires: date,
    authorization_ref: str | None,
) -> int:
    """Show a grant, and add it if you answer y."""
    admin = _admin(host)
    try:
        new = ConsentGrant(
            grant_id=f"g-{secrets.token_hex(4)}" if grant_id is None else grant_id,
            subject_id=subject,
            grantee_id=host.actor if grantee is None else grantee,
            operations=[name.strip() for name in operations.split(",")],
            purpose=purpose,
            classification_max=level,
            expires_at=expires,
            authorization_ref=authorization_ref,
        )
    except ValueError as error:
        raise HookhostError(str(error)) from None
    until = _grants.stamp(new.expires_at.timestamp())
    if _grants.status(new, time.time()) != "active":
        raise HookhostError(f"{until} has passed. Give --expires a later time.")
    await host.store.read(lambda transaction: require_new_id(transaction, new))
    if not confirm(
        f"    subject     {new.subject_id}\n"
        f"    grantee     {new.grantee_id}\n"
        f"    purpose     {new.purpose}\n"
        f"    operations  {', '.join(new.operations)}\n"
        f"    up to level {level} ({_LEVELS[level]})\n"
        f"    until       {until}\n"
        "Grant this consent?"
    ):
        echo("Nothing was granted.")
        return 1
    audit_id = await host.store.write(lambda transaction: admin.grant(transaction, new))
    echo(f"Granted {new.grant_id}. Receipt: {audit_id}")
    return 0


@consent.command("list")
@click.option("--subject", help="Only the grants about this subject.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_with_host
async def list_grants(host: Host, subject: str | None, as_json: bool) -> None:
    """List the grants, ended ones too."""

    def read(transaction: Transaction) -> list[dict[str, Any]]:
        edited = dict.fromkeys(Proofs(host).unproven(transaction), "unproven")
        return [
            _grants.to_json(one)
            | {"status": edited.get(one.grant_id) or _grants.status(one, transaction.now)}
            for one in _grants.find(transaction)
            if subject in (None, one.subject_id)
        ]

    found = await host.store.read(read)
    if as_json:
        echo_json(found)
    elif found:
        for one in found:
            one["operations"] = ",".join(one["operations"])
        echo_table(list(_COLUMNS), [[one[name] for name in _COLUMNS.values()] for one in found])
    else:
        echo("No grants. `hookhost consent grant` adds one.")


@consent.command()
@click.argument("grant_id", metavar="ID")
@_with_host
async def revoke(host: Host, grant_id: str) -> None:
    """End a grant. The facts stay; `hookhost erase` removes them."""
    admin = _admin(host)
    audit_id = await host.store.write(lambda transaction: admin.revoke(transaction, grant_id))
    echo(f"Revoked {grant_id}. Receipt: {audit_id}")


@click.command()
@click.argument("subject")
@_mentions_option
@click.option("--yes", is_flag=True, help="Do not ask first.")
@_with_host
async def erase(host: Host, subject: str, mentions: tuple[str, ...], yes: bool) -> int:
    """Destroy a subject's facts, payloads and key for good, and revoke their grants.

    What the audit log keeps of any call that mentions the subject goes too.
    """
    admin = _admin(host)
    texts, others = aliases(host, await host.store.read(lambda t: _readable(t, subject)), mentions)
    elsewhere = Mentions(host, texts) if texts else None
    also = f", and the kept content of calls that mention {' or '.join(texts)}" if texts else ""
    question = f"Erase all that is held about {subject}{also}? This cannot be undone."
    if not (yes or confirm(question)):
        echo("Nothing was erased.")
        return 1
    count, audit_id = await host.store.write(lambda transaction: admin.erase(transaction, subject))
    # The addresses went with the facts, so a second run has to be given them.
    again = shlex.join(["hookhost", "erase", subject, *(f"--mentions={text}" for text in texts)])
    try:
        await host.store.scrub()
    except StoreError as error:
        raise HookhostError(
            f"The entries are deleted, but copies may remain on disk. {error} Then run `{again}`."
        ) from None
    echo(f"Erased {subject}: {count} {'entry' if count == 1 else 'entries'}. Receipt: {audit_id}")
    if elsewhere:
        echo(f"Searching the audit log for {', '.join(texts)}.")
        try:
            echo("\n".join(await elsewhere.prune(by=admin.actor)))
        except HookhostError as error:
            raise HookhostError(
                f"The calls that mention the subject keep their content. {error} Then run "
                f"`{again}`."
            ) from None
    elif host.store.path is None:
        echo("PostgreSQL keeps old copies in its own files until it overwrites them.")
    echo(_hint("hookhost log prune --mentions TEXT", others))
    return 0


@click.command()
@click.argument("subject")
@_mentions_option
@_with_host
async def export(host: Host, subject: str, mentions: tuple[str, ...]) -> None:
    """Print as JSON all that is held about a subject, who has read it, and calls that name them."""
    admin = _admin(host)
    held = await host.store.read(lambda transaction: everything_about(transaction, subject))
    texts, others = aliases(host, held, mentions)
    if texts:
        held["mentions"] = {"texts": texts} | await Mentions(host, texts).export(by=admin.actor)
    count = len(held["facts"]) + len(held["events"])
    audit_id = await host.store.write(lambda t: admin.record_export(t, subject, count))
    echo_json({**held, "audit_id": audit_id})
    print(printable(f"hookhost: {_hint('--mentions TEXT', others)}"), file=sys.stderr)


def _readable(transaction: Transaction, subject: str) -> dict[str, Any]:
    """An entry that no longer decrypts must not stand in the way of an erasure."""
    try:
        return everything_about(transaction, subject)
    except Denied:
        return {"subject_id": subject, "facts": [], "events": []}


def _hint(how: str, others: list[str]) -> str:
    unsought = f" Their data also has these, which were not sought: {', '.join(others)}"
    hint = f"If calls name the subject in another way, such as by an address, use `{how}`."
    return hint + unsought if others else hint
