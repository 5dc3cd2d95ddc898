"""What an entry needs in order to start this hookhost, with this config, from any client."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from ._clients import CLIENTS, NAME

# These decide which config, store, keys and plugins the server finds.
PLACES = (
    "HOME",
    "HOOKHOST_HOME",
    "HOOKHOST_RECEIPT_DB",
    "HOOKHOST_SITE",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
    "SYSTEMROOT",
)
_NO_SECRETS = ("USER", "USERNAME", "LOGNAME", "LANG", "TZ", "TMPDIR", "TEMP", "TMP")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_NETWORK = (*_PROXIES, *map(str.lower, _PROXIES), "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
# Where `#!` cannot hold the path, as with a space in it, installers have a shell start Python.
_INTERPRETER = re.compile(rb"""#!(?:/bin/sh\n'{3}exec' )?["']?(/[^\n"']*/python[\w.]*)""")


@attrs.frozen
class Launch:
    """What the person asked `install` for."""

    client: str
    project: bool
    config: Path | None
    config_named: bool
    """False if the config is simply the person's own."""
    variables: frozenset[str]
    """The variables that hookhost will read. Any of them may be a secret."""
    copied: Sequence[str]
    """The variables whose values are to be written all the same."""
    has_upstreams: bool

    @property
    def options(self) -> list[str]:
        return ["--config", str(self.config)] if self.config else []

    def pass_variables(self, entry: dict[str, Any]) -> dict[str, Any]:
        """The entry, with a way to get each variable. Values that it already sets stay."""
        env = entry.get("env", {}) | {name: os.environ[name] for name in self.copied}
        env |= {n: os.environ[n] for n in _NO_SECRETS if n in self.variables & os.environ.keys()}
        lacking = sorted(self.variables - env.keys())
        if reference := CLIENTS[self.client].reference:
            env |= {name: reference % name for name in lacking}
        elif self.client == "codex":
            entry = with_env_vars(entry, lacking)
        return entry | {"env": env} if env else entry

    def masked(self, env: dict[str, Any]) -> dict[str, Any]:
        return env | {name: f"<the value of {name}>" for name in self.copied}

    def notes(self, entry: dict[str, Any]) -> Iterator[str]:
        """What the person must still do for this entry to start."""
        client, env, reference = self.client, entry.get("env", {}), CLIENTS[self.client].reference
        for name in sorted(self.variables - set(self.copied)):
            listed = name in entry.get("env_vars", ()) and name not in env
            if listed or (reference and env[name] == reference % name):
                need = f"Start {client} with it set"
            elif name not in env:
                need = f"{client} passes on no variables, so add it to the entry's env"
            else:
                continue
            yield f"The server needs {name}. {need}, or store its value with --copy-env {name}."
        if self.copied:
            yield f"The entry holds {', '.join(self.copied)} in plain text."
        if client == "gemini" and folders("PYTHONPATH"):
            yield "gemini ignores an entry's PYTHONPATH. If plugins need it, start gemini with it."


def launcher() -> list[str]:
    name = f"{NAME}.exe" if sys.platform == "win32" else NAME
    script = Path(sysconfig.get_path("scripts"), name)
    if script.is_file() and not python_is_gone(script):
        return [str(script)]
    # -P keeps a folder named hookhost in the client's working directory from being run instead.
    return [sys.executable, "-P", "-m", NAME]


def python_is_gone(script: str | Path) -> bool:
    """The scripts of a virtual environment that was moved still name Python's earlier place."""
    try:
        with open(script, "rb") as file:
            named = _INTERPRETER.match(file.read(8192))
    except OSError:  # A program may be executable and not readable.
        return False
    return named is not None and not os.path.exists(named[1])


def places() -> dict[str, str]:
    """The variables with which the server finds what this command finds."""
    env = {}
    # A policy plugin that was found this way would otherwise be silently missing.
    if found := folders("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, found))
    for place in PLACES:
        if (value := os.environ.get(place)) and "://" not in value:
            env[place] = os.path.abspath(os.path.expanduser(value))
    return env


def secret_places() -> set[str]:
    """A store's URL may hold a password, so it is treated like the config's own variables."""
    return {name for name in PLACES if "://" in os.environ.get(name, "")}


def network_variables() -> list[str]:
    """Proxies and certificates in use here. Codex hands them to a server only when told to."""
    return [name for name in _NETWORK if name in os.environ]


def with_env_vars(entry: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """A Codex entry that also receives these variables."""
    listed = entry.get("env_vars", [])
    added = [name for name in dict.fromkeys(names) if name not in listed]
    return entry | {"env_vars": listed + added} if added else entry


def folders(variable: str) -> list[str]:
    return list(dict.fromkeys(filter(None, os.environ.get(variable, "").split(os.pathsep))))
