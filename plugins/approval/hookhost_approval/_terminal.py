"""What a person at a terminal must type to reach this store."""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from hookhost import Host


def terminal_command(host: Host, *words: str) -> str:
    """A `hookhost` command line that reaches this host's store from any terminal on the machine.

    A client gives its server a PATH and variables that the person's own shell may lack.
    """
    script = Path(sysconfig.get_path("scripts"), "hookhost")
    # The script of a virtual environment that was moved names Python's earlier place.
    works = os.access(script, os.R_OK) and os.fsencode(sys.prefix + os.sep) in script.read_bytes()
    argv = [str(script)] if works else [sys.executable, "-P", "-m", "hookhost"]
    argv += [*words, *(["--config", str(host.config_path)] if host.config_path else [])]
    variables = {}
    if os.environ.get("HOOKHOST_HOME"):
        variables["HOOKHOST_HOME"] = host.data_dir
    if site := os.environ.get("HOOKHOST_SITE"):  # It may name the store.
        variables["HOOKHOST_SITE"] = Path(site).absolute()
    set_in_code = not host.config_path and host.store.path != host.data_dir / "hookhost.db"
    if host.store.path and (set_in_code or os.environ.get("HOOKHOST_RECEIPT_DB")):
        variables["HOOKHOST_RECEIPT_DB"] = host.store.path
    if sys.platform == "win32":
        setting = [f'set "{name}={path}" &&' for name, path in variables.items()]
        return " ".join([*setting, subprocess.list2cmdline(argv)])
    setting = [f"{name}={shlex.quote(str(path))}" for name, path in variables.items()]
    return " ".join([*setting, shlex.join(argv)])
