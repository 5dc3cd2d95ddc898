"""One request to the API, from a person who has signed in."""

import json
from typing import Any

import attrs
from starlette.requests import Request

from hookhost import Denied, HookhostError, Host
from hookhost_audit.browse import Browser

from ._rights import Rights

_MAX_BODY = 2**14
_KINDS = {bool: "true or false", str: "a string"}


@attrs.frozen
class Visit:
    request: Request
    rights: Rights
    host: Host
    log: Browser

    @property
    def id(self) -> str:
        return str(self.request.path_params["id"])

    def plugin(self, name: str) -> Any:
        if (found := self.host.plugins.get(name)) is None:
            raise Denied(f"The {name} plugin is off on this server.", code="not_found")
        return found

    def number(self, name: str, least: int, most: int) -> int | None:
        if (text := self.request.query_params.get(name)) is None:
            return None
        digits = text.removeprefix("-")
        if digits.isascii() and digits.isdigit() and len(text) < 20 and least <= int(text) <= most:
            return int(text)
        raise HookhostError(f"{name} must be a whole number from {least} to {most}.")

    async def body(self, **kinds: type) -> dict[str, Any]:
        """A JSON object with no other members than these. Those that are null are left out."""
        data = b""
        async for chunk in self.request.stream():
            if len(data := data + chunk) > _MAX_BODY:
                raise Denied(f"The body is over {_MAX_BODY} bytes. Send less.", code="too_large")
        try:
            given = json.loads(data)
            json.dumps(given, ensure_ascii=False).encode()  # Half a surrogate pair is not text.
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict) or not given.keys() <= kinds.keys():
            raise HookhostError(f"The body must be a JSON object that has only {', '.join(kinds)}.")
        for name, value in given.items():
            if value is not None and type(value) is not kinds[name]:
                raise HookhostError(f"{name} must be {_KINDS[kinds[name]]}.")
        return {name: value for name, value in given.items() if value is not None}


def forbidden(message: str) -> Denied:
    return Denied(message, code="forbidden")
