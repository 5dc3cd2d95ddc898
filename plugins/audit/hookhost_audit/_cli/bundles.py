"""`hookhost verify --bundle`, and the report on a bundle that verifies."""

import codecs
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from hookhost import HookhostError, printable
from hookhost.cli import echo, progress

from .._bundle import MAGIC, MAX_LINE, Check, Malformed
from .._files import GARBLED_DASHES
from .._formats import Checkpoint, Tampered, Verifier
from .._views.text import counted

_MOST_LISTED = 20
_OTHER_FILES = {
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "It was saved as UTF-16. Save it as UTF-8.",
    (b"\x1f\x8b", b"PK\3\4"): "It is compressed. Unpack it first.",
    (b"c2sp.org/tlog-proof",): "It is a receipt, which `hookhost verify-receipt` checks.",
}
_MAIL = (
    "It was edited, or mail has wrapped, quoted or added lines. Get it again, as an attachment "
    "or in a zip file."
)


def verify_bundle(path: Path, key: Verifier, saved: Checkpoint | None) -> int:
    try:
        check = check_file(path, key, saved)
    except Tampered as error:
        echo(f"TAMPERED\n{printable(str(error))}")
        return 1
    echo("VERIFIED")
    for line in (*findings(check), *_trust(check, key, saved)):
        echo(printable(line))
    return 0


def check_file(path: Path, key: Verifier, saved: Checkpoint | None = None) -> Check:
    check, number, line = Check(saved), 0, b""
    try:
        with path.open("rb") as file, progress("Verifying") as show:
            total, done = os.fstat(file.fileno()).st_size, 0
            while line := file.readline(MAX_LINE + 2):
                number, done = number + 1, done + len(line)
                if number == 1:
                    line = line.removeprefix(codecs.BOM_UTF8)
                if not line.endswith(b"\n"):
                    too_long = len(line) > MAX_LINE
                    raise Malformed(f"is over {MAX_LINE >> 20} MiB" if too_long else "is cut short")
                check.take(line[:-2] + b"\n" if line.endswith(b"\r\n") else line)
                if not number % 4096:
                    show(done, total)
    except OSError as error:
        raise HookhostError(f"Cannot read the bundle {path}: {error.strerror}.") from None
    except (Malformed, Tampered) as error:
        cause = _cause(line, number, _tail(path))
        if isinstance(error, Tampered) and not cause:
            raise
        what = error if isinstance(error, Malformed) else "is garbled"
        if not cause and number == 1 and MAGIC.encode() not in line:
            cause = "Give the file that `hookhost log export` wrote, with no other text."
        cause = cause or (_MAIL if line.endswith(b"\n") else "Get a whole copy.")
        raise HookhostError(f"Cannot check {path}: line {number:,} {what}. {cause}") from None
    check.finish(key)
    return check


def _tail(path: Path) -> bytes:
    """The file's end. The dash in its signature line shows whether the encoding was changed."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - 2048))
                return file.read()
    return b""


def _cause(line: bytes, number: int, tail: bytes) -> str:
    """An explanation for a bad line other than an edit, if there is one."""
    for starts, cause in _OTHER_FILES.items():
        if number == 1 and line.startswith(starts):
            return cause
    if line.count(b"\r") > 1 and not line.endswith(b"\n"):
        return "Its lines end in carriage returns alone. Get the file as it was exported."
    text = tail.decode(errors="replace")
    if any(f"\\n\\n{dash} " in text for dash in (*GARBLED_DASHES, "?", "\ufffd")):
        return "It was saved in another encoding than UTF-8. Get the file as it was exported."
    return ""


def findings(check: Check) -> Iterator[str]:
    """What the bundle shows, and what it does not."""
    claim = check.claim
    start = f"from {claim.since}" if claim.since else "from the log's start"
    if claim.filters:
        named = (
            f"--{name.replace('_', '-')}{'' if value is True else f' {value}'}"
            for name, value in claim.filters.items()
        )
        yield (
            f"PARTIAL: chosen by {', '.join(named):.1000}, {start} until "
            f"{claim.until or 'the export'}. Its records are genuine; others may be missing."
        )
    else:
        yield from _period(check, start)
    yield f"Records: {check.records:,} of the log's {check.size:,}"
    for size, reached, time in check.restores:
        yield (
            f"Restored at {time} to {size:,} records. Any later ones are not in the "
            f"log{f', which had reached {reached:,} or more' if reached else ''}."
        )
    if check.contents:
        gone = check.without_content
        rest = f". That of {gone:,} more is not here, as after a prune" * bool(gone)
        yield f"Content: of {counted(check.contents, 'record')}{rest}."
    else:
        yield "Content: none."
    yield from check.violations.warnings()
    yield from _policies(check)
    if check.is_sealed:
        yield "Sealed: the log's key signed the whole file when it was exported."
    else:
        yield "Not sealed: the log's key signed these records, but not this export of them."


def _period(check: Check, start: str) -> Iterator[str]:
    claim = check.claim
    end = f"until {claim.until}" if claim.until else f"to the log's last, of {check.last_time}"
    which = f"positions {claim.first:,} to {claim.end - 1:,}" if check.inside else "there are none"
    if any(claim.first <= restore.size <= claim.end for restore in check.restores):
        yield (
            f"PARTIAL: all the records that the log has {start} {end} ({which}), but a restore "
            "may have lost others of that period."
        )
    else:
        yield f"COMPLETE: all the records {start} {end} ({which})."
    if not claim.until:
        yield f"It shows nothing of the time after {check.last_time}."
    if check.misdated:
        yield f"A clock was wrong: of those, {check.misdated:,} are dated outside the period."
    if check.edges:
        dates = (f"the record {side} it is dated {time}" for side, time in check.edges.items())
        yield f"Edges of the period: {', and '.join(dates)}."
    if check.edges and check.records < check.size:
        yield (
            "If a clock was set back, records with the period's dates could lie beyond the edges. "
            + "The key's holder says that none does. " * check.is_sealed
            + "A bundle of the whole log would show any."
        )


def _policies(check: Check) -> Iterator[str]:
    # Those with no text come first, since only so many are listed.
    digests = sorted(check.policies, key=check.texts.positions.__contains__)
    for digest in digests[:_MOST_LISTED]:
        if positions := check.texts.positions.get(digest):
            where = f"text in record{'s' * (len(positions) > 1)} {', '.join(map(str, positions))}"
        else:
            where = f"NO TEXT, though record {check.policies[digest]} names it"
            where += ". The log never had it, as with early releases" * check.is_sealed
        yield f"Policy {digest:.80}: {where}."
    if rest := digests[_MOST_LISTED:]:
        lacking = sum(digest not in check.texts.positions for digest in rest)
        yield f"And {len(rest):,} more policies, {lacking:,} of them with NO TEXT."


def _trust(check: Check, key: Verifier, saved: Checkpoint | None) -> Iterator[str]:
    yield f"Trusted key: {key.text}"
    if len(check.keys) > 1:
        yield "Keys, oldest first:"
        for known, (position, time) in zip(check.keys, check.handovers, strict=True):
            yield f"  {known.text} from record {position}, {time}"
    if key.text != check.keys[-1].text:
        yield "The key that you gave is retired. Get the present one from the log's owner."
    else:
        yield "Make sure that it is the log's present key: a bundle cannot show a later change."
    if saved:
        yield f"Continues the saved checkpoint of {saved.size:,} records."
    else:
        yield "A rollback to an earlier state would show only against a checkpoint (--since)."
