"""Small helpers for text: reading it, showing it safely, and making ids."""

import codecs
import os
import time

from .errors import HookhostError


def decode_text(data: bytes, source: object) -> str:
    """The text of a file that a person saved, with line feeds for any line ends.

    It is UTF-8, or UTF-16 with a byte order mark, which Windows PowerShell writes. Anything else
    raises `HookhostError` with `source` and the line.
    """
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return (
            data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        )
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise HookhostError(
            f"{source}, line {line}, is not UTF-8. Save the file as UTF-8."
        ) from None


def is_name(value: object) -> bool:
    """Whether a value can name an actor: 1 to 256 printable characters."""
    return (
        isinstance(value, str) and len(value) <= 256 and value.isprintable() and value.strip() != ""
    )


def printable(text: str, *, multiline: bool = False) -> str:
    """Spell out control and invisible characters, so that text cannot steer a terminal.

    With `multiline`, line feeds and tabs stay.
    """
    if text.isprintable():
        return text
    keep = "\n\t" if multiline else ""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def new_id() -> str:
    """A UUIDv7 (RFC 9562): ids sort by time, which keeps an index on them compact."""
    now, noise = f"{time.time_ns() // 1_000_000:012x}", os.urandom(10).hex()
    variant = "89ab"[int(noise[3], 16) & 3]
    return f"{now[:8]}-{now[8:]}-7{noise[:3]}-{variant}{noise[4:7]}-{noise[7:19]}"
