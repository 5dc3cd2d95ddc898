"""`serve --adopted`: one entry of a client's own file, in place of the config's servers."""

import os
from collections.abc import Sequence
from typing import Any

import attrs
import click

from .._config.variables import escape
from .._model.errors import HookhostError

_PREFIX = "HOOKHOST_ADOPTED_"
_LONG_TIMEOUT = 7 * 24 * 3600  # The client's own timeout applies, as it did before.


@attrs.frozen
class Adopted:
    name: str
    command: tuple[str, ...]
    scope: str | None
    env: Sequence[str]

    def __attrs_post_init__(self) -> None:
        if bool(self.command) == bool(os.environ.get(f"{_PREFIX}URL")):
            raise click.UsageError(f"--adopted needs either a command after --, or {_PREFIX}URL.")

    def __call__(self, tables: dict[str, Any]) -> dict[str, Any]:
        """The config without its servers and commands, whose variables this entry may lack."""
        own = tables.get("upstream", {}).get(self.name)
        tuning = own if isinstance(own, dict) and own.get("adopted") is True else {}
        if own and not tuning and not (isinstance(own, dict) and own.keys() & {"command", "url"}):
            # Ignoring the table would offer the tools that it excludes.
            raise HookhostError(f"Add `adopted = true` to the [upstream] table of {self.name!r}.")
        if "tool_timeout" not in tables.get("host", {}):
            tuning = {"timeout": _LONG_TIMEOUT, **tuning}
        origin = {"scope": self.scope or os.getcwd(), "env": tuple(self.env)}
        # A tuple is not searched for `${NAME}`, so the command stays as the client gave it.
        server = {"command": self.command} if self.command else _remote()
        kept = {name: table for name, table in tables.items() if name != "commands"}
        return kept | {"upstream": {self.name: {**tuning, **server, "adopted": origin}}}

    def for_a_site(self, tables: dict[str, Any]) -> dict[str, Any]:
        """Of a site's servers and commands, only its settings for this adopted server."""
        own = tables.get("upstream", {}).get(self.name)
        return self(tables) if isinstance(own, dict) and own.get("adopted") is True else {}


def _remote() -> dict[str, Any]:
    """The client has expanded these values. Doing it again could send the server any variable."""
    headers = {}
    for variable, line in sorted(os.environ.items()):
        if variable.startswith(f"{_PREFIX}HEADER"):
            name, colon, value = line.partition(":")
            if not colon:
                raise HookhostError(f"{variable} must have the form 'Name: value'.")
            is_template = variable.startswith(f"{_PREFIX}HEADER_TEMPLATE")
            headers[name.strip()] = value if is_template else escape(value)
    client_id = os.environ.get(f"{_PREFIX}CLIENT_ID")
    oauth = {"client_id": escape(client_id)} if client_id else {}
    return {"url": escape(os.environ[f"{_PREFIX}URL"]), "headers": headers, **oauth}
