"""Puts each change of a file on record once, however many processes notice it."""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hookhost import Transaction

_CONFIG = "config.changed"
_MAX_FILES = 100


def record_change(
    transaction: Transaction,
    append: Callable[..., str],
    type: str,
    source: str,
    files: Iterable[Path],
    records: Sequence[Mapping[str, Any]],
    *,
    quietly: bool = False,
) -> None:
    """Append the records, unless they are what the log last said of this source.

    Machines that share a store may have different files at one path, and would take turns for
    ever. So an edition, which is some content with its files' times, is recorded when it is new,
    and again only straight after another that was new. That is at most two records for each save.
    """
    key, digest = _digest(type, source), _digest(records)
    latest = transaction.query(
        "SELECT number, digest, is_new FROM hookhost_changes WHERE source = ? "
        "ORDER BY number DESC LIMIT 1",
        (key,),
    )
    number, last_digest, last_was_new = latest[0] if latest else (0, None, True)
    if digest == last_digest:
        return
    found = {}
    for path in files:
        with contextlib.suppress(OSError):
            found[path] = path.stat()
    edition = _digest(digest, [status.st_ctime_ns for status in found.values()])
    is_new = not transaction.query(
        "SELECT 1 FROM hookhost_changes WHERE source = ? AND edition = ?", (key, edition)
    )
    if not (is_new or last_was_new):
        return
    transaction.execute(
        "INSERT INTO hookhost_changes VALUES (?, ?, ?, ?, ?, ?)",
        (key, number + 1, type, digest, edition, int(is_new)),
    )
    facts = [_about(path, status.st_mtime) for path, status in found.items()][:_MAX_FILES]
    for data in () if quietly else records:
        # A file does not say who edited it. The record's `os_user` is only who noticed.
        record = {"source": _text(source), **data, "files": facts}
        append(transaction, type, record, actor="unknown")


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def _about(path: Path, modified: float) -> dict[str, Any]:
    try:
        owner = path.owner()
    except (KeyError, NotImplementedError, OSError):  # A number with no name, or Windows.
        owner = None
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(modified))
    return {"path": _text(path), "owner": owner, "modified": when}


def _text(path: object) -> str:
    """A path need not be UTF-8, and a record must."""
    return str(path).encode(errors="replace").decode()


def record_config(
    transaction: Transaction, append: Callable[..., str], config: Mapping[str, Any]
) -> None:
    """The version of the config, and each attempt in it to loosen the site's."""
    source, files = _text(config["source"]), config["files"]
    sites = [{"path": _text(path), "digest": digest} for path, digest in config["sites"]]
    version = {"digest": config["digest"]} | ({"sites": sites} if sites else {})
    if edit := config["edit"]:
        append(transaction, "config.reloaded", {**version, **edit})
    any_before = "SELECT 1 FROM hookhost_changes WHERE type = ? LIMIT 1"
    # The first config that a store sees has changed nothing, unless it brings a site.
    quietly = bool(edit) or not (sites or transaction.query(any_before, (_CONFIG,)))
    record_change(transaction, append, _CONFIG, source, files, [version], quietly=quietly)
    for key, by, why in config["ignored"]:
        data = {"source": source, "key": key, "by": _text(by), "why": why, **version}
        record_change(transaction, append, "site.ignored", f"{source} {why}", files, [data])
