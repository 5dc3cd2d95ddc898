"""The commands that give a verdict: `verify`, `verify-receipt` and `report`."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hookhost import HookhostError, Host, Transaction, printable
from hookhost.cli import echo, echo_json

from .. import _ids, _read, _reveal, _verify
from .._files import read_text, write_private
from .._filters import Filters
from .._formats import Checkpoint, Tampered, Verifier
from .._plugin import Audit
from .common import check_log, with_audit
from .options import ANY_FILE, filter_options, key_option, saved_checkpoint


def _unless_a_bundle(command: Callable[..., None]) -> Callable[..., None]:
    """A bundle is checked before any config is read or any store is opened."""

    @functools.wraps(command)
    def invoke(bundle: Path | None, **options: Any) -> None:
        if bundle is None:
            return command(**options)
        from .bundles import verify_bundle

        if options["key"] is None:
            raise HookhostError(
                "--bundle needs --key, with a key that you got from the log's owner."
            )
        if options["session"] is not None:
            raise HookhostError("A bundle is checked as a whole, so name no session.")
        sys.exit(verify_bundle(bundle, options["key"], options["since"]))

    return invoke


@click.command()
@click.argument("session", required=False)
@click.option(
    "--since",
    metavar="CHECKPOINT_FILE",
    type=ANY_FILE,
    callback=saved_checkpoint,
    help="A saved checkpoint, of which the log must be a continuation.",
)
@key_option()
@click.option(
    "--bundle",
    metavar="FILE",
    type=click.Path(readable=False, path_type=Path),
    help="Check this file from `hookhost log export` instead. It needs --key, and no store.",
)
@_unless_a_bundle
@with_audit
async def verify(
    host: Host, audit: Audit, session: str | None, since: Checkpoint | None, key: Verifier | None
) -> int:
    """Check the whole audit log and, if one is named, that it has this session.

    Prints VERIFIED (exit 0) or TAMPERED (exit 1). Exit 2 means that it could not check.
    """
    if session is not None:
        session = await host.store.read(functools.partial(_ids.session, given=session))
    check = functools.partial(check_log, audit=audit, key=key, since=since, session=session)
    try:
        verdict = await _read.despite_rotation(host.store, lambda: host.store.read(check))
    except Tampered as error:
        echo(f"TAMPERED\n{printable(str(error))}")
        return 1
    if session is not None and not verdict.in_session:
        raise HookhostError(
            f"The log has no session {session!r}. `hookhost log sessions` lists them."
        )
    ours = "" if session is None else f", {verdict.in_session:,} of them in session {session}"
    source = "given with --key" if key else "from this machine's signing key; --key gives another"
    echo(
        f"VERIFIED\nRecords: {verdict.size:,}{ours}\nTrusted key: {verdict.trusted.text} ({source})"
    )
    if len(verdict.keys) > 1:
        echo("\n  ".join(["Keys, oldest first:", *(known.text for known in verdict.keys)]))
    for note in (*verdict.restores, *verdict.warnings):
        echo(printable(note))
    if since:
        echo(f"Continues the saved checkpoint of {since.size:,} records.")
    else:
        echo("A rollback to an earlier state would show only against a checkpoint (--since).")
    return 0


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@key_option(required=True)
def verify_receipt(file: Path, key: Verifier) -> None:
    """Check one receipt and print its record and any arguments. It needs no store and no config.

    Prints VERIFIED (exit 0) or TAMPERED (exit 1). Exit 2 means that it could not check.
    """
    try:
        record, index, checkpoint, shown = _reveal.check_saved(read_text(file, "receipt"), key)
    except Tampered as error:
        echo(f"TAMPERED\n{printable(str(error))}")
        sys.exit(1)
    except (ValueError, RecursionError) as error:
        raise HookhostError(
            f"{file} is not a receipt: {error}. It must hold all that `hookhost receipt ID` "
            "printed, and no other text."
        ) from None
    echo(f"VERIFIED\nRecord {index} of a log of {checkpoint.size:,}, signed by {key.text}")
    echo_json(record)
    if shown is None:
        return
    echo(f"The arguments were {_reveal.STATES[shown['state']]}.")
    if "arguments" not in shown:
        echo("That is only the word of the key's holder: no receipt proves that they are gone.")
        return
    if "kept_digest" not in record:
        echo("The record proves the text. Whether it was redacted is the word of the key's holder.")
    echo(printable(shown["arguments"]))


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
    type=ANY_FILE,
    callback=saved_checkpoint,
    help="A saved checkpoint, of which the log must be a continuation.",
)
@key_option()
@with_audit
async def report(
    host: Host,
    audit: Audit,
    output: Path,
    filters: Filters,
    limit: int,
    saved: Checkpoint | None,
    key: Verifier | None,
) -> int:
    """Verify the log, and write it as one HTML page that needs no network.

    The exit status is that of `hookhost verify`. The page is written for a tampered log too.
    """
    from .._views.report import Page
    from .._views.tally import Tally, tally_calls

    if output.suffix.lower() not in (".html", ".htm") and output.exists():
        raise HookhostError(f"{output} exists and is not an HTML file. Name another with -o.")

    count = functools.partial(tally_calls, filters=filters, limit=limit)

    def gather(reading: Transaction) -> tuple[_verify.Verdict | HookhostError, Tally]:
        try:
            return check_log(reading, audit, key=key, since=saved), count(reading)
        except Tampered as error:
            return error, count(reading)

    try:
        verdict, tally = await _read.despite_rotation(host.store, lambda: host.store.read(gather))
    except _verify.NoLog:
        raise
    except HookhostError as error:
        verdict, tally = error, await host.store.read(count)
    await host.store.sync()  # The page holds a checkpoint.
    page = Page(verdict, tally, filters, saved, key_given=key is not None)
    write_private(output, page.render())
    echo(f"{page.state}\nWrote {printable(str(output))}: {tally.outcomes.total():,} calls.")
    if isinstance(verdict, HookhostError):
        print(f"hookhost: {printable(str(verdict))}", file=sys.stderr)
        return 1 if isinstance(verdict, Tampered) else 2
    return 0
