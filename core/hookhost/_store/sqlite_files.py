"""What the file system says about a SQLite store: the file, and its `-wal` and `-shm` beside it.

The WAL holds the latest commits, so the file is not whole without it. SQLite itself deletes a WAL
whose file is missing, and applies it to any other file that has taken that name.
"""

import contextlib
import os
import re
import sys
import threading
from pathlib import Path
from urllib.parse import quote

from .._model.errors import Finding, StoreError

Identity = tuple[int, int] | None
_NETWORK = re.compile(r"nfs4?|cifs|smb\w*|9p|afs|ceph|lustre|vboxsf|fuse\.(sshfs|glusterfs|rclone)")
_WRITE_LOCK_BYTE = 120  # In the -shm file; see sqlite.org/walformat.html.


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def identity(status: os.stat_result | None) -> Identity:
    return status and (status.st_dev, status.st_ino)


def uri(path: Path) -> str:
    """`Path.as_uri` puts a UNC path's server where SQLite allows only `localhost`."""
    text = path.as_posix()
    return f"file://{quote(os.fsencode(text if text.startswith('/') else f'/{text}'), '/:')}"


class Header:
    """Reads a store's header. Closing any descriptor drops all of this process's POSIX locks on
    that file, so connections share one, which is closed after the last of them."""

    _shared: dict[Identity, list[int]] = {}  # noqa: RUF012
    _lock = threading.Lock()

    def __init__(self, path: str) -> None:
        with self._lock:
            self._file = identity(os.stat(path))
            if self._file not in self._shared:
                self._shared[self._file] = [os.open(path, os.O_RDONLY), 0]
            self._shared[self._file][1] += 1

    def says_no_wal(self) -> bool:
        """True for an empty file, and for a backup: neither can have a WAL of its own."""
        with self._lock:
            if self._file not in self._shared:  # Another thread has just closed the store.
                return False
            os.lseek(descriptor := self._shared[self._file][0], 18, os.SEEK_SET)
            return os.read(descriptor, 2) in (b"", b"\1\1")

    def close(self) -> None:
        with self._lock:
            self._shared[self._file][1] -= 1
            if not self._shared[self._file][1]:
                os.close(self._shared.pop(self._file)[0])


def has_wal(path: str) -> bool:
    return bool((status := status_of(f"{path}-wal")) and status.st_size)


def orphaned_wal(path: str) -> StoreError:
    return StoreError(
        f"The store {path} is missing or was replaced, but {path}-wal is still there and holds its "
        "latest records. Nothing was changed. Put the store back beside it, or stop the servers "
        "and run `hookhost restore BACKUP`, which keeps both."
    )


def lock_holder(path: str) -> str:
    """Who holds the write lock and what to do about it, to follow "has been locked"."""
    with contextlib.suppress(OSError, TypeError):
        inode = os.stat(f"{path}-shm").st_ino
        pattern = rf"WRITE +(\d+) \w+:\w+:{inode} (\d+) (\d+)"
        for pid, first, last in re.findall(pattern, Path("/proc/locks").read_text("ascii")):
            if int(first) <= _WRITE_LOCK_BYTE <= int(last):
                name, _, rest = Path(f"/proc/{pid}/stat").read_text("latin-1").rpartition(") ")
                holder = f" by process {pid} ({name.partition('(')[2]})"
                if rest[0] in "Tt":
                    return f"{holder}, which is suspended. Resume it (`fg`, or kill -CONT {pid})"
                return f"{holder}. Wait for it, or end it"
    return ". Resume or end the process that holds it; `lsof` on the store lists its users"


def check_disk(path: Path) -> list[Finding]:
    """A WAL needs memory and locks that all users share (sqlite.org/wal.html, useovernet.html)."""
    real, kind = Path(os.path.realpath(path)), ""
    if real.drive.startswith("\\\\"):
        kind = "smb"
    with contextlib.suppress(OSError):  # Only Linux has it. Later mounts hide earlier ones.
        for line in Path("/proc/self/mounts").read_bytes().splitlines():
            _, place, system, *_ = line.split()
            folder = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), place)
            kind = system.decode() if real.is_relative_to(os.fsdecode(folder)) else kind
    if not _NETWORK.fullmatch(kind):
        return []
    message = f"{path} is on a network disk ({kind}). Using it from two machines corrupts it."
    fix = "`hookhost store backup` it to a local disk and set [host] store, or use PostgreSQL."
    return [Finding("warning", message, fix)]


def sync_file(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        if sys.platform == "darwin":  # Its fsync stops at the drive's cache.
            import fcntl

            with contextlib.suppress(OSError):  # Network disks have only the plain kind.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
        getattr(os, "fdatasync", os.fsync)(descriptor)
    finally:
        os.close(descriptor)
