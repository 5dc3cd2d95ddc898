"""Ends process groups, even when this process is killed and can do nothing more."""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator

# Reads the list of live groups each time it changes. End of input means that we are gone.
_KEEPER = """exec 3<&0
(while read -r now; do last=$now; done <&3; for g in $last; do kill -s KILL -- "-$g"; done) &"""

_lock = threading.Lock()
_live: set[int] = set()
_keeper: list[int] = []


def signal_group(pid: int, number: int) -> bool:
    """Whether the group still had a member. Not for Windows."""
    try:
        os.killpg(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _kill_group(pid: int) -> None:
    if sys.platform == "win32":
        taskkill = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill")
        subprocess.run([taskkill, "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        signal_group(pid, signal.SIGKILL)


@contextlib.contextmanager
def own_process_group(pid: int) -> Iterator[None]:
    """Kill the group of a child that leads its own session, on leaving or if this process dies.

    For a long-lived child; `run_program` does this itself.
    """
    _track(pid, live=True)
    try:
        yield
    finally:
        _kill_group(pid)
        _track(pid, live=False)


def _track(pid: int, *, live: bool) -> None:
    with _lock:
        (_live.add if live else _live.discard)(pid)
        if sys.platform == "win32":
            return
        try:
            if not _keeper:
                _start_keeper()
            os.write(_keeper[0], f"{' '.join(map(str, _live))}\n".encode())
        except OSError:  # No /bin/sh, or somebody ended the keeper. The next program tries again.
            if _keeper:
                os.close(_keeper.pop())


def _start_keeper() -> None:
    theirs, ours = os.pipe()
    _keeper.append(ours)
    try:
        quiet = subprocess.DEVNULL
        subprocess.call(
            ["/bin/sh", "-c", _KEEPER],
            stdin=theirs,
            stdout=quiet,
            stderr=quiet,
            cwd="/",
            env={},
            start_new_session=True,
        )
    finally:
        os.close(theirs)


@atexit.register
def _kill_survivors() -> None:
    for pid in list(_live):
        with contextlib.suppress(OSError):
            _kill_group(pid)
