"""Puts each change of a file on record once, however many processes notice it."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._config.file import ConfigFile
from .._store.transaction import Transaction
from .setup import Setup

_CONFIG = "config.changed"
_MAX_FILES = 100


def record_change(
    transaction: Transaction,
    audit: Any,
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
        audit.append(
            transaction, type, {"source": _text(source), **data, "files": facts}, actor="unknown"
        )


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


def digests_of(file: ConfigFile) -> dict[str, Any]:
    sites = [{"path": _text(site.path), "digest": site.digest} for site in file.layers[:-1]]
    return {"digest": file.user.digest} | ({"sites": sites} if sites else {})


def record_config(transaction: Transaction, setup: Setup, *, quietly: bool = False) -> None:
    """The version of the config, and each attempt in it to loosen the site's."""
    if (audit := setup.loaded.plugins.get("audit")) is None or not hasattr(audit, "append"):
        return
    file, source = setup.file, _text(setup.file.source)
    paths, version = [layer.path for layer in file.layers if layer.path], digests_of(file)
    any_before = "SELECT 1 FROM hookhost_changes WHERE type = ? LIMIT 1"
    # The first config that a store sees has changed nothing, unless it brings a site.
    quietly = quietly or not (file.site or transaction.query(any_before, (_CONFIG,)))
    record_change(transaction, audit, _CONFIG, source, paths, [version], quietly=quietly)
    for why, (key, by) in list(file.site.ignored.items()) if file.site else ():
        data = {"source": source, "key": key, "by": _text(by), "why": why, **version}
        record_change(transaction, audit, "site.ignored", f"{source} {why}", paths, [data])


def record_before_the_first_call(setup: Setup) -> None:
    """Writes are serial, so this precedes the call's own. If it fails, the next call tries."""

    def settle(write: Any) -> None:
        setup.is_on_record = not (write.cancelled() or write.exception())

    setup.is_on_record = True
    if "audit" in setup.loaded.plugins:
        setup.pipeline.store.write(lambda t: record_config(t, setup)).add_done_callback(settle)
