"""Tells that the holder of a slot has died, sooner than its lease would."""

import os
import sys
from pathlib import Path


def machine_name(*, local_store: bool) -> str:
    """A name shared only by processes that see the same process ids; "" when that is unknown."""
    if sys.platform == "win32":
        return ""
    node = os.uname().nodename
    if sys.platform != "linux":  # Two laptops may have one name, but never one SQLite store.
        return node if local_store else ""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
        return f"{node} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def has_ended(pid: int) -> bool:
    """True only when it is certain, for a process with this one's `machine_name`."""
    try:
        os.kill(pid, 0)
        # A zombie has ended too, though its parent has yet to notice.
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except OSError as error:
        return isinstance(error, ProcessLookupError)
