"""Who the person at the terminal is."""

import contextlib
import getpass
import os
import sys
from pathlib import Path

_NO_LOGIN = 2**32 - 1


def terminal_account() -> tuple[str, tuple[str, ...]]:
    """The operating system's name for the person, and their groups. It looks through sudo."""
    if sys.platform == "win32":
        return getpass.getuser(), ()
    import grp
    import pwd

    uid = _uid_of_person()
    try:
        user = pwd.getpwuid(uid)
    except (KeyError, OverflowError):  # Common in containers.
        return f"uid-{uid}", ()
    groups = []
    for gid in os.getgrouplist(user.pw_name, user.pw_gid):
        with contextlib.suppress(KeyError):
            groups.append(grp.getgrgid(gid).gr_name)
    return user.pw_name, tuple(groups)


def _uid_of_person() -> int:
    uid, sudo = os.getuid(), os.environ.get("SUDO_UID", "")
    # Anybody can set that variable, so it counts only for root, or below a real sudo.
    if sudo.isdecimal() and len(sudo) <= 10 and (uid == 0 or _is_below_sudo()):
        uid = int(sudo)
    if uid == 0:  # `sudo su -` and a second sudo lose the variable. Linux still knows the login.
        with contextlib.suppress(OSError, ValueError):
            login = int(Path("/proc/self/loginuid").read_text("ascii"))
            return uid if login == _NO_LOGIN else login
    return uid


def _is_below_sudo() -> bool:
    """True also where the system does not show our ancestors: on macOS, or with `hidepid`."""
    pid = os.getppid()
    while pid:
        try:
            lines = Path(f"/proc/{pid}/status").read_text("utf-8", "replace").splitlines()
        except OSError:
            return True
        status = {name: words.split() for name, _, words in (x.partition(":") for x in lines)}
        if status["Name"] in (["sudo"], ["sudo-rs"]) and "0" in status["Uid"]:
            return True
        pid = int(status["PPid"][0])
    return False
