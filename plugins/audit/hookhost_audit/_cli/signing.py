"""The commands that use the signing key: `receipt`, `checkpoint` and `key`."""

import functools
from pathlib import Path

import click

from hookhost import HookhostError, Host, Transaction
from hookhost.cli import echo

from .. import _ids, _reveal
from .._files import read_text, write_private
from .._formats import Signer
from .._keys import new_name, parse_keys
from .._log import HEAD
from .._plugin import Audit
from .._read import despite_rotation
from .._views.text import say
from .common import no_record, unless_subcommand, with_audit


@click.command()
@click.argument("audit_id")
@click.option("--reveal", is_flag=True, help="Also show and prove the call's kept arguments.")
@with_audit
async def receipt(host: Host, audit: Audit, audit_id: str, reveal: bool) -> None:
    """Print the receipt of one call or record, as a c2sp.org/tlog-proof."""
    whole = await host.store.read(lambda transaction: _ids.audit_id(transaction, audit_id))
    if reveal:
        return await _revealing(host, audit, whole)
    if (proof := await despite_rotation(host.store, lambda: audit.prove(whole))) is None:
        raise no_record(audit_id)
    echo(proof.receipt.removesuffix("\n"))


async def _revealing(host: Host, audit: Audit, audit_id: str) -> None:
    make = functools.partial(_reveal.make, log=audit._log, audit_id=audit_id)
    if (made := await despite_rotation(host.store, lambda: host.store.read(make))) is None:
        raise no_record(audit_id)
    await host.store.sync()
    text, remarks = made
    echo(text.removesuffix("\n"))
    for remark in remarks:
        say(remark)


async def _signed_head(host: Host, audit: Audit) -> tuple[str, Signer] | None:
    """The checkpoint and our key that signed it, or None if there is no log."""

    def read(transaction: Transaction) -> tuple[str, Signer] | None:
        head = transaction.query(HEAD)
        return (head[0][2], audit._log.signer_of(head)) if head else None

    return await despite_rotation(host.store, lambda: host.store.read(read))


@click.command()
@with_audit
async def checkpoint(host: Host, audit: Audit) -> None:
    """Print the log's signed head. Keep it elsewhere, for `hookhost verify --since`."""
    if not (head := await _signed_head(host, audit)):
        raise HookhostError("There is no audit log yet. It begins with the first call.")
    await host.store.sync()
    echo(head[0].removesuffix("\n"))


@click.group(invoke_without_command=True)
@unless_subcommand
@with_audit
async def key(host: Host, audit: Audit) -> None:
    """Print the verifier key, which is public. Begins the log if there is none."""
    if head := await _signed_head(host, audit):
        _, signer = head
    else:
        _, signer = await host.store.write(audit._log.open)
    echo(signer.verifier.text)


@key.command()
@with_audit
async def rotate(host: Host, audit: Audit) -> None:
    """Hand the log to a new key, in a record that the old one signs. Prints the new one."""
    old, new = await host.store.write(lambda writing: audit._log.rotate(writing, audit._who()))
    echo(new.verifier.text)
    audit._log.keys.retire(old.verifier.label)


@key.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--name", help="The log's name in its checkpoints, such as example.com/tools.")
def generate(file: Path, name: str | None) -> None:
    """Add a new private key to FILE, for [audit] key_file. Prints its verifier key."""
    keys = parse_keys(read_text(file, "signing key"), file) if file.exists() else []
    if keys and name not in (None, keys[-1].verifier.name):
        raise HookhostError(f"The keys in {file} have another name, and a log keeps its name.")
    try:
        keys.append(Signer(keys[-1].verifier.name if keys else name or new_name()))
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="--name") from None
    write_private(file, "".join(f"{signer.text}\n" for signer in keys))
    echo(keys[-1].verifier.text)
