"""Logs with chosen dates and policies, and what a forger can do to a bundle."""

import asyncio
import itertools
import json
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from unittest import mock

from hookhost import hookimpl
from hookhost_audit import _tree
from support.audit import audited, id_of, output

_names = itertools.count()


def day(number):
    return f"2020-01-{number:02}T00:00Z"


def on_day(number):
    """Sets the store's clock to noon."""
    return mock.patch(
        "time.time", return_value=datetime(2020, 1, number, 12, tzinfo=UTC).timestamp()
    )


def digest_of(text):
    return f"sha256:{sha256(text.encode()).hexdigest()}"


class Notes:
    @hookimpl
    async def check_call(self, call):
        for note in ("policy", "site_policy"):
            if note in call.arguments:
                call.note(note, {"digest": digest_of(call.arguments[note])})
        if "approval" in call.arguments:
            call.note("approval", call.arguments["approval"])


def write_log(*entries):
    """Each entry is a day and then a tool with its arguments, or a record's type with its data."""

    async def write():
        async with audited(Notes()) as host:
            audit, ids = host.plugins["audit"], []
            for number, name, data in entries:
                with on_day(number):
                    if "." in name:
                        ids.append(await host.store.write(lambda t: audit.append(t, name, data)))  # noqa: B023
                    else:
                        ids.append(id_of(await host.call(name, data)))
            return ids

    return asyncio.run(write())


def notes_on(*days):
    """One record on each of these days, from position 1 on in a new log."""
    return write_log(*((number, "acme.note", {}) for number in days))


def export(*options):
    path = Path(f"bundle-{next(_names)}.jsonl")
    output("log", "export", path, *options)
    return path


def lines_of(path):
    return path.read_bytes().splitlines(keepends=True)


def records_in(path):
    return [json.loads(line) for line in lines_of(path) if line.startswith(b"{")]


def with_new_end(data):
    """Anybody can mend the digest in the last line."""
    body = data[: data.rindex(b'["end",')]
    return b'%b["end","%b"]\n' % (body, sha256(body).hexdigest().encode())


def forged(path, *, hide=(), checkpoint=None, size=None, **claim):
    """A copy with another header, with true hashes in place of some records, or cut to a size."""
    header, *steps, signed, end = lines_of(path)
    kept = [json.dumps([*json.loads(header)[:2], json.loads(header)[2] | claim], separators=",:")]
    kept = [kept[0].encode() + b"\n"]
    for line in steps[:size]:
        if line.startswith(b"{") and json.loads(line)["position"] in hide:
            line = b'["hash",1,"%b"]\n' % _tree.leaf_hash(line[:-1]).hex().encode()
        kept.append(line)
    if checkpoint:
        signed = json.dumps(["checkpoint", checkpoint], separators=",:").encode() + b"\n"
    copy = Path(f"forged-{next(_names)}.jsonl")
    copy.write_bytes(with_new_end(b"".join([*kept, signed, end])))
    return copy
