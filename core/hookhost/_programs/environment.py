"""Where programs are found, and which variables they get."""

import contextvars
import os
import re
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from .._config.settings import StoreLocation
from .._model.call import ProgramRun
from .._model.errors import ToolError

_NOT_SECRET = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|PWD|LANG|TZ|TMPDIR|TEMP|TMP|USERPROFILE|USERNAME|"
    r"SYSTEMROOT|APPDATA|LOCALAPPDATA|PROGRAMFILES|VIRTUAL_ENV|(LC|XDG)_\w+"
)
# The variables from which libpq takes a password or a client key, or the file that holds one.
_POSTGRES_LOGIN = frozenset(
    {
        *("PGPASSWORD", "PGPASSFILE", "PGSSLKEY", "PGSSLCERT"),
        *("PGSERVICE", "PGSERVICEFILE", "PGSYSCONFDIR"),
    }
)
_MIN_SECRET = 6  # Hiding values such as "1" or "true" would garble every argv.


class ProgramRules:
    """One host's rules for its programs."""

    def __init__(
        self,
        limit: int,
        path: Iterable[Path],
        config_variables: Iterable[str],
        store: StoreLocation = None,
    ) -> None:
        self.limit, self.slots = limit, threading.Semaphore(limit)
        self._path = [str(folder) for folder in path]
        # What the config reads from the environment is there because it is a token or password.
        secrets = {name for name in config_variables if not _NOT_SECRET.fullmatch(name)}
        self._secrets: set[str] = set()
        self._withheld: set[str] = set()
        if isinstance(store, str):  # A PostgreSQL URL.
            self._withheld |= _POSTGRES_LOGIN
            secrets.add("PGPASSWORD")
        self.withhold(secrets)

    def withhold(self, secrets: Iterable[str]) -> None:
        """Keep these variables from programs, and their values out of recorded command lines."""
        self._secrets.update(secrets)
        self._withheld |= self._secrets
        if self._secrets:  # A thread that a plugin starts has no host, and must hide them too.
            _NO_HOST._secrets = _NO_HOST._secrets | self._secrets
            _NO_HOST._withheld = _NO_HOST._withheld | self._withheld

    def apply(self, runs: list[ProgramRun]) -> None:
        """Apply these rules in the current task and all that it starts, and list its runs."""
        _current.set((self, runs))

    def inherited(self) -> dict[str, str]:
        """Our own environment, without hookhost's variables, secrets and login to its store."""
        return {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("HOOKHOST_") and name not in self._withheld
        }

    def masked(self, argv: tuple[str, ...]) -> tuple[str, ...]:
        """An argv with `${NAME}` in place of each secret, as the config has it."""
        values = {os.environ.get(name, ""): name for name in self._secrets}
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _MIN_SECRET:
                argv = tuple(word.replace(value, f"${{{values[value]}}}") for word in argv)
        return argv

    def folders(self, path: str | None) -> list[str]:
        listed = (os.environ.get("PATH", os.defpath) if path is None else path).split(os.pathsep)
        # A relative entry would let the working directory choose what runs.
        return list(dict.fromkeys([*self._path, *filter(os.path.isabs, listed)]))


_current: contextvars.ContextVar[tuple[ProgramRules, list[ProgramRun]]]
_current = contextvars.ContextVar("programs")
_NO_HOST: ProgramRules = ProgramRules(16, (), ())


def current_rules() -> tuple[ProgramRules, list[ProgramRun]]:
    return _current.get((_NO_HOST, []))


def find_program(name: str, *, setting: str | None = None, path: str | None = None) -> str:
    """The absolute path of a program, from `[host] path` and then `path` (by default PATH).

    Raises `ToolError` saying where it looked. `setting` names the config key that fixes it.
    """
    rules, _ = current_rules()
    has_folder = bool(os.path.dirname(name))
    places = [os.path.abspath(os.path.dirname(name))] if has_folder else rules.folders(path)
    endings = [""]
    if sys.platform == "win32":
        known = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        endings = [""] if name.lower().endswith(tuple(known)) else known
    for place in places:
        for ending in endings:
            found = os.path.join(place, os.path.basename(name) + ending)
            if os.path.isfile(found) and os.access(found, os.X_OK):
                return found
    fix = f"set {setting} to its full path" if setting else "give its full path"
    raise ToolError(
        f"Cannot find an executable {name!r}. Looked in: {os.pathsep.join(places) or 'no folder'}. "
        f"Install it, {fix}, or add its folder to [host] path in the hookhost config.",
        code="program_not_found",
    )
