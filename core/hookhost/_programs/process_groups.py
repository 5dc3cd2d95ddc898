"""Ends process groups, even when this process is killed and can do nothing more."""

import asyncio
import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

# A shell that outlives us. We send it the list of live groups each time that changes, and when
# its input ends, which means that we have died, it kills those on the last list. A child whose id
# we do not know yet is listed by the pipe of its output, which only Linux can look up.
_WATCHDOG = """exec 3<&0; set -f
(while read -r now; do last=$now; done <&3; for g in $last; do
  case $g in pipe:*) set +f; for p in /proc/[0-9]*; do
    [ "$(readlink "$p/fd/1")" = "$g" ] && kill -s KILL -- "-${p#/proc/}"
  done;; *) kill -s KILL -- "-$g";; esac
done) &"""

_lock = threading.Lock()
_live: set[int | str] = set()
_watchdog: list[int] = []


def _signal_group(pid: int, number: int) -> bool:
    """Whether the group still had a member. Not for Windows."""
    try:
        os.killpg(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def terminate_group(pid: int, seconds: float) -> None:
    """Send SIGTERM, and wait up to `seconds` for the group to be empty."""
    deadline = time.monotonic() + seconds
    if sys.platform != "win32" and _signal_group(pid, signal.SIGTERM):
        while time.monotonic() < deadline and _signal_group(pid, 0):
            await asyncio.sleep(0.01)


def _kill_group(pid: int) -> None:
    if sys.platform == "win32":
        taskkill = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill")
        subprocess.run([taskkill, "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        _signal_group(pid, signal.SIGKILL)


@contextlib.contextmanager
def own_process_group(pid: int) -> Iterator[None]:
    """Kill the group of a child that leads its own session, on leaving or if this process dies.

    For a child that you start yourself. `run_program` and `start_program` do this already.
    """
    _track(pid, live=True)
    try:
        yield
    finally:
        _kill_group(pid)
        _track(pid, live=False)


@contextlib.contextmanager
def starting_child(stdout: int) -> Iterator[None]:
    """Covers the moment between the start of a child with this pipe and `own_process_group`."""
    _track(pipe := f"pipe:[{os.fstat(stdout).st_ino}]", live=True)
    try:
        yield
    finally:
        _track(pipe, live=False)


def _track(child: int | str, *, live: bool) -> None:
    with _lock:
        (_live.add if live else _live.discard)(child)
        if sys.platform == "win32":
            return
        try:
            if not _watchdog:
                _start_watchdog()
            os.write(_watchdog[0], f"{' '.join(map(str, _live))}\n".encode())
        except OSError:  # No /bin/sh, or somebody ended the watchdog. The next program tries again.
            if _watchdog:
                os.close(_watchdog.pop())


def _start_watchdog() -> None:
    theirs, ours = os.pipe()
    _watchdog.append(ours)
    try:
        quiet = subprocess.DEVNULL
        subprocess.call(
            ["/bin/sh", "-c", _WATCHDOG],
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
    for pid in [child for child in list(_live) if isinstance(child, int)]:
        with contextlib.suppress(OSError):
            _kill_group(pid)
