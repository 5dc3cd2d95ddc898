"""The commands that check the log, and hand out its key, checkpoint and receipts."""

import contextlib
import functools
import json
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from hookhost import HookhostError, Host, Transaction, new_id, printable
from hookhost.cli import echo, echo_json, pass_host

from . import _read, _show, _verify
from ._files import read_text, write_private
from ._formats import Checkpoint, Signer, Tampered, Verifier, check_receipt
from ._keys import new_name, parse_keys
from ._log import HEAD, timestamp
from ._options import filter_options, json_option, key_option, moment, saved_checkpoint
from ._plugin import Audit

_LONG_LOG = 5000
_PRUNE_STEP = 2000


def _with_audit(command: Callable[..., Any]) -> Callable[..., None]:
    """Run an async command with the host and this plugin. Tampering is a failed check."""

    @functools.wraps(command)
    async def run(host: Host, **options: Any) -> int | None:
        if host.store.in_memory:
            raise HookhostError(
                "The store is in memory, so no log outlives its server. Unset HOOKHOST_DEV, or "
                "set [host] store."
            )
        try:
            status: int | None = await command(host, host.plugins["audit"], **options)
        except Tampered as error:
            print(f"hookhost: TAMPERED: {printable(str(error))}", file=sys.stderr)
            return 1
        except BrokenPipeError:  # As in `hookhost log | head`.
            return 2
        return status

    return pass_host(only=["audit"])(run)


def _unless_subcommand(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that is also a group. Only its `--config` applies to a subcommand."""

    @functools.wraps(command)
    def invoke(**options: Any) -> None:
        context = click.get_current_context()
        if context.invoked_subcommand is None:
            return command(**options)
        for option in context.command.params:
            if context.get_parameter_source(str(option.name)) is click.core.ParameterSource.DEFAULT:
                continue
            if option.name != "config":
                context.fail(f"{option.opts[0]} cannot come before {context.invoked_subcommand}.")
            context.find_root().params["config"] = options["config"]

    return invoke


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    shown = ""

    def show(done: int, total: int) -> None:
        nonlocal shown
        line = f"\rVerifying {total:,} records: {100 * done // max(done, total)}%"
        if total >= _LONG_LOG and line != shown and sys.stderr.isatty():
            print(shown := line, end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print("\r" + " " * len(shown) + "\r", end="", file=sys.stderr, flush=True)


def _check(transaction: Transaction, audit: Audit, **how: Any) -> _verify.Verdict:
    try:
        with _progress() as progress:
            return _verify.verify(transaction, audit._log, progress=progress, **how)
    except _verify.NoLog:
        path, since = audit._host.store.path, how.get("since")
        cause = f"There is no audit log in {path or 'this store'}"
        if since and (path is None or path.exists()):
            raise Tampered(
                f"{cause}, but the saved checkpoint counts {since.size:,} records. It was emptied "
                "or replaced, or it is another store."
            ) from None
        raise _verify.NoLog(f"{cause}. Check --config and HOOKHOST_RECEIPT_DB.") from None


@click.command()
@click.argument("session", required=False)
@click.option(
    "--since",
    metavar="CHECKPOINT_FILE",
    callback=saved_checkpoint,
    help="A saved checkpoint, of which the log must be a continuation.",
)
@key_option()
@_with_audit
async def verify(
    host: Host, audit: Audit, session: str | None, since: Checkpoint | None, key: Verifier | None
) -> int:
    """Check the whole audit log and, if one is named, that it has this session.

    Prints VERIFIED (exit 0) or TAMPERED (exit 1). Exit 2 means that it could not check.
    """
    check = functools.partial(_check, audit=audit, key=key, since=since, session=session)
    try:
        verdict = await host.store.read(check)
    except Tampered as error:
        echo(f"TAMPERED\n{printable(str(error))}")
        return 1
    if session is not None and not verdict.in_session:
        raise HookhostError(f"The log has no session {session!r}. `hookhost log --json` has them.")
    ours = "" if session is None else f", {verdict.in_session:,} of them in session {session}"
    source = "given with --key" if key else "from this machine's signing key; --key gives another"
    echo(
        f"VERIFIED\nRecords: {verdict.size:,}{ours}\nTrusted key: {verdict.trusted.text} ({source})"
    )
    if len(verdict.keys) > 1:
        echo("\n  ".join(["Keys, oldest first:", *(known.text for known in verdict.keys)]))
    if since:
        echo(f"Continues the saved checkpoint of {since.size:,} records.")
    else:
        echo("A rollback to an earlier state would show only against a checkpoint (--since).")
    return 0


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@key_option(required=True)
def verify_receipt(file: Path, key: Verifier) -> None:
    """Check one receipt and print its record. This needs no store and no config.

    Prints VERIFIED (exit 0) or TAMPERED (exit 1). Exit 2 means that it could not check.
    """
    try:
        data, index, checkpoint = check_receipt(read_text(file, "receipt"), key)
        record = json.loads(data)
    except Tampered as error:
        echo(f"TAMPERED\n{printable(str(error))}")
        sys.exit(1)
    except (ValueError, RecursionError) as error:
        raise HookhostError(
            f"{file} is not a receipt: {error}. Save one with `hookhost receipt ID > FILE`."
        ) from None
    echo(f"VERIFIED\nRecord {index} of a log of {checkpoint.size:,}, signed by {key.text}")
    echo_json(record)


def _no_record(audit_id: str) -> HookhostError:
    return HookhostError(f"The log has no record {audit_id[:80]!r}. `hookhost log` lists the ids.")


@click.command()
@click.argument("audit_id")
@_with_audit
async def receipt(host: Host, audit: Audit, audit_id: str) -> None:
    """Print the receipt of one call or record, as a c2sp.org/tlog-proof."""
    if (proof := await audit.prove(audit_id)) is None:
        raise _no_record(audit_id)
    echo(proof.receipt.removesuffix("\n"))


@click.command()
@_with_audit
async def checkpoint(host: Host, audit: Audit) -> None:
    """Print the log's signed head. Keep it elsewhere, for `hookhost verify --since`."""
    if not (head := await host.store.read(lambda transaction: transaction.query(HEAD))):
        raise HookhostError("There is no audit log yet. It begins with the first call.")
    audit._log.signer_of(head)
    await host.store.sync()
    echo(head[0][2].removesuffix("\n"))


@click.group(invoke_without_command=True)
@_unless_subcommand
@_with_audit
async def key(host: Host, audit: Audit) -> None:
    """Print the verifier key, which is public. Begins the log if there is none."""
    if head := await host.store.read(lambda transaction: transaction.query(HEAD)):
        signer = audit._log.signer_of(head)
    else:
        _, signer = await host.store.write(audit._log.open)
    echo(signer.verifier.text)


@key.command()
@_with_audit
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


@click.group(invoke_without_command=True)
@_unless_subcommand
@filter_options
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, help="How many; by default 50.")
@click.option("--all", "everything", is_flag=True, help="Also records that are not calls.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing as calls are made.")
@json_option
@_with_audit
async def log(host: Host, audit: Audit, **options: Any) -> None:
    """List the latest calls, oldest first. `hookhost verify` is what checks them."""
    await _show.listing(host, **options)


@log.command()
@click.argument("audit_id", metavar="ID")
@json_option
@_with_audit
async def show(host: Host, audit: Audit, audit_id: str, as_json: bool) -> None:
    """Show one call or record, with its kept content and the records that belong to it."""
    if not await _show.one(host, audit_id, as_json):
        raise _no_record(audit_id)


@log.command()
@click.option(
    "--older-than",
    "cutoff",
    metavar="AGE",
    required=True,
    callback=moment,
    help="An age such as 90d, or a date.",
)
@_with_audit
async def prune(host: Host, audit: Audit, cutoff: datetime) -> None:
    """Drop the content kept with old calls. Their records stay, and the log still verifies."""
    before = timestamp(max(0, cutoff.timestamp()))

    def plan(transaction: Transaction) -> tuple[int, int, int]:
        size = _check(transaction, audit).size  # Else a prune would cover up lost content.
        ((young,),) = transaction.query(
            "SELECT min(position) FROM audit_log WHERE time >= ?", (before,)
        )
        below = size if young is None else young
        ((first, count),) = transaction.query(
            "SELECT min(position), count(*) FROM audit_content WHERE position < ?", (below,)
        )
        return first, below, count

    first, below, count = await host.store.read(plan)
    if count:
        data = {"below": below, "older_than": before, "count": count}
        record = {**audit._who(), "type": "prune", "id": new_id(), "data": data}
        await host.store.write(functools.partial(audit._write, (record, None), True))
        # In steps, so that no server waits long for the lock.
        for end in (*range(first + _PRUNE_STEP, below, _PRUNE_STEP), below):
            await host.store.write(functools.partial(_drop_content, end))
    await host.store.scrub()
    echo(f"Dropped the content of {count:,} records from before {before}.")


def _drop_content(below: int, transaction: Transaction) -> None:
    transaction.execute("DELETE FROM audit_content WHERE position < ?", (below,))


@click.command()
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path),
    default="audit.html",
    help="The page to write; by default audit.html.",
)
@filter_options
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=500,
    help="Rows of the table; by default 500.",
)
@click.option(
    "--checkpoint",
    "saved",
    metavar="FILE",
    callback=saved_checkpoint,
    help="A saved checkpoint, of which the log must be a continuation.",
)
@key_option()
@_with_audit
async def report(
    host: Host,
    audit: Audit,
    output: Path,
    filters: _read.Filters,
    limit: int,
    saved: Checkpoint | None,
    key: Verifier | None,
) -> int:
    """Verify the log, and write it as one HTML page that needs no network.

    The exit status is that of `hookhost verify`. The page is written for a tampered log too.
    """
    from . import _report, _tally

    if output.suffix.lower() not in (".html", ".htm") and output.exists():
        raise HookhostError(f"{output} exists and is not an HTML file. Name another with -o.")

    def gather(reading: Transaction) -> tuple[_verify.Verdict | HookhostError, _tally.Tally]:
        verdict: _verify.Verdict | HookhostError
        try:
            verdict = _check(reading, audit, key=key, since=saved)
        except _verify.NoLog:
            raise
        except HookhostError as error:
            verdict = error
        return verdict, _tally.count(reading, filters, limit)

    verdict, tally = await host.store.read(gather)
    await host.store.sync()  # The page holds a checkpoint.
    page = _report.Page(verdict, tally, filters, saved, key_given=key is not None)
    write_private(output, page.render())
    echo(f"{page.state}\nWrote {printable(str(output))}: {tally.outcomes.total():,} calls.")
    if isinstance(verdict, HookhostError):
        print(f"hookhost: {printable(str(verdict))}", file=sys.stderr)
        return 1 if isinstance(verdict, Tampered) else 2
    return 0
