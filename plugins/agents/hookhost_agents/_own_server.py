"""Whether an MCP call goes to a hookhost server that will judge and record it as this host would.

The hook then leaves the call to that server. A name proves nothing, since any repository can call
its server `hookhost`, so this goes by what the client's entry runs. In doubt, both judge the call.
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from hookhost import HookhostError, Host

from ._clients.base import Entry, Event
from ._watched import usual_config
from .hook import DEV, INHERITED_CONFIG

# These decide which store the server uses, and where its usual config is.
_PLACES = {"HOOKHOST_HOME", "HOOKHOST_RECEIPT_DB", DEV}
_USUAL_PLACES = {"HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"}
# With these, a project could change what even the real program does.
_NOT_FOR_PROJECTS = ("PYTHON", "LD_", "DYLD_", "HOOKHOST_", "HOME", "TMP")
_FLAGS = ("--interceptors", "--no-auth")


def is_own(event: Event, host: Host) -> bool:
    """It reads the client's settings, so call it in a thread."""
    if event.env.get(DEV) == "1":  # A server that inherits this has no policy, and keeps no log.
        return False
    try:
        entries = list(event.entries())
        return bool(entries) and all(_is_own(entry, event, host) for entry in entries)
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, HookhostError):
        return False  # Settings that we cannot read could say anything.


def _is_own(entry: Entry, event: Event, host: Host) -> bool:
    settings, env = entry.settings, dict(entry.settings.get("env") or {})
    if settings.get("url") or settings.get("httpUrl") or not settings.get("command"):
        return False
    program = shutil.which(settings["command"], path=env.get("PATH") or event.env.get("PATH"))
    words = _words_after_hookhost(program or settings["command"], settings.get("args") or [], entry)
    command, options = _parse(words)
    config = env.pop("HOOKHOST_CONFIG", None)
    named = options.get("--config") or config
    # Some clients pass their own variables on to a server, and some do not.
    configs = [named] if named else [usual_config(), event.env.get(INHERITED_CONFIG)]
    changed = {name for name, value in env.items() if value != os.environ.get(name)}
    changed -= {name for name in env if name.startswith("HOOKHOST_ADOPTED_")}
    places = _PLACES if os.environ.get("HOOKHOST_HOME") else _PLACES | _USUAL_PLACES
    if command != "serve" or changed & places:
        return False
    # A client may keep the variable from its servers, and that one would then lack the site.
    if (site := os.environ.get("HOOKHOST_SITE")) and env.get("HOOKHOST_SITE") != site:
        return False
    if not entry.personal and (
        "--actor" in options or any(name.startswith(_NOT_FOR_PROJECTS) for name in changed)
    ):
        return False
    folder = Path(event.roots[0], settings.get("cwd") or "")
    paths = {(folder / os.path.expanduser(each)).resolve() for each in configs if each}
    return paths == {(host.config_path or usual_config()).resolve()}


def _words_after_hookhost(program: str, args: list[str], entry: Entry) -> list[str]:
    """Empty unless the program is hookhost. A project must name this very installation."""
    for start in (["-m", "hookhost"], ["-P", "-m", "hookhost"]):
        if args[: len(start)] == start:
            is_ours = entry.personal or (program == sys.executable and "-P" in start)
            return args[len(start) :] if is_ours else []
    ours = shutil.which("hookhost", path=sysconfig.get_path("scripts"))
    is_ours = ours is not None and os.path.realpath(program) == os.path.realpath(ours)
    return args if is_ours or (entry.personal and Path(program).stem == "hookhost") else []


def _parse(words: list[str]) -> tuple[str | None, dict[str, str]]:
    """The subcommand, and the last value of each option."""
    rest, plain, options = iter(words), [], {}
    for word in rest:
        name, equals, value = word.partition("=")
        if word == "--":
            break
        if not word.startswith("--"):
            plain.append(word)
        elif word not in _FLAGS:
            options[name] = value if equals else next(rest, "")
    return next(iter(plain), None), options
