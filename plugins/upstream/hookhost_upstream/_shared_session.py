"""One session for all the adopted servers of one client.

Each has a process of its own. Apart, a page read through one would not mark the session in which
another sends mail.
"""

import contextlib
import functools
import os
import sys
import time
from pathlib import Path

from hookhost import new_id

_KEPT_SECONDS = 30 * 24 * 3600


@functools.cache
def shared_session(data_dir: Path) -> str | None:
    """The session of the running processes that have our parent. The first of them makes it up."""
    if sys.platform == "win32":  # A launcher stands between the client and each of them.
        return None
    import fcntl

    folder = data_dir / "adopted" / "sessions"
    for each in (data_dir, folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in folder.iterdir():
        with contextlib.suppress(OSError):
            if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                old.unlink()
    # Never closed: the lock tells the others that this process is still running.
    file = os.open(folder / str(os.getppid()), os.O_RDWR | os.O_CREAT, 0o600)
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.pwrite(file, new_id().encode(), 0)
    fcntl.flock(file, fcntl.LOCK_SH)
    return os.pread(file, 64, 0).decode() or None
