"""The routes: the page's files, which are open to all, and the API, which needs a person."""

import functools
import json
import logging
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Match, Route
from starlette.types import Message, Receive, Scope, Send

from hookhost import Denied, HookhostError, Host, StoreError, printable
from hookhost_audit.browse import Browser

from . import _activity, _approvals, _freezes
from ._rights import Rights, Settings
from ._signin import Refused, SignIn
from ._visit import Visit

_log = logging.getLogger("hookhost.console")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_SCREENS = ("", "/approvals/{id}", "/activity", "/calls/{id}", "/session", "/freeze")
_STATUS = {
    "forbidden": 403,
    "not_an_approver": 403,
    "not_found": 404,
    "already_decided": 409,
    "too_large": 413,
}
_Handler = Callable[[Visit], Awaitable[Any]]


async def _state(queue: _approvals.Queue, visit: Visit) -> dict[str, Any]:
    """All that the page shows on every screen, so that it polls only this."""
    rights = visit.rights
    return {
        "name": rights.name,
        "reads_all": rights.reads_all,
        "may_freeze": rights.freezes,
        "asks": "approval" in visit.host.plugins,
        "now": await visit.host.store.read(lambda transaction: transaction.now),
        "waiting": await queue.ids(visit),
        "freezes": await _freezes.in_force(visit),
    }


_API: dict[str, _Handler] = {
    "GET approvals": _approvals.waiting,
    "GET approvals/{id}": _approvals.one,
    "GET approvals/{id}/arguments": _approvals.arguments,
    "POST approvals/{id}": _approvals.decide,
    "GET remembered": _approvals.remembered,
    "POST remembered/{id}/withdraw": _approvals.withdraw,
    "GET calls": _activity.calls,
    "GET calls/{id}": _activity.call,
    "GET calls/{id}/receipt": _activity.receipt,
    "GET charts": _activity.charts,
    "GET verdict": _activity.verdict,
    "POST verdict": _activity.verdict,
    "POST freezes": _freezes.freeze,
    "POST freezes/{id}/lift": _freezes.lift,
}


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


class App:
    def __init__(self, host: Host, settings: Settings, sign_in: SignIn) -> None:
        self._host, self._settings, self._sign_in = host, settings, sign_in
        self._browser, self._store_failed = Browser(host), False
        folder = resources.files(__package__) / "page"
        self._files = {file.name: file.read_bytes() for file in folder.iterdir()}
        self._files["console.css"] = Browser.stylesheet().encode() + self._files["console.css"]
        page = functools.partial(self._file, "index.html")
        self.routes = [
            *sign_in.routes(),
            *(Route(f"/console{path}", page) for path in _SCREENS),
            *(Route(f"/console/{n}", functools.partial(self._file, n)) for n in self._files),
        ]
        state: _Handler = functools.partial(_state, _approvals.Queue())
        for line, handler in {**_API, "GET state": state}.items():
            method, path = line.split()
            answer = functools.partial(self._answer, handler)
            self.routes.append(Route(f"/console/api/{path}", answer, methods=[method]))

    async def close(self) -> None:
        await self._browser.close()

    async def _file(self, name: str, request: Request) -> Response:
        return Response(self._files[name], media_type=_TYPES.get(name.rpartition(".")[2]))

    async def _answer(self, handler: _Handler, request: Request) -> Response:
        try:
            # An act needs a sound log, but checking a damaged one again must still work.
            person = await self._sign_in.person(request, only_reads=handler is _activity.verdict)
            rights = Rights.of(person, self._host, self._settings)
            found = await handler(Visit(request, rights, self._host, self._browser))
        except Refused as refusal:
            return refusal.response()
        except StoreError as error:  # It may name the database, which is for the operator.
            if not self._store_failed:
                _log.error("%s", printable(str(error)))
            self._store_failed = True
            return _json({"error": "The store cannot be reached. Try again soon."}, 503)
        except Denied as error:
            return _json({"error": str(error), "code": error.code}, _STATUS.get(error.code, 400))
        except HookhostError as error:
            return _json({"error": str(error)}, 400)
        except ClientDisconnect:
            return Response(status_code=400)
        self._store_failed = False
        return found if isinstance(found, Response) else _json(found)


class _Front:
    """Passes a request to the app of the config in force, and puts our headers on every answer."""

    def __init__(self, current: Callable[[], App | None]) -> None:
        self._current = current

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app, error = self._current(), _json({"error": "The console has nothing here."}, 404)
        scope = {**scope, "path": scope["path"].removesuffix("/")}
        for route in app.routes if app else ():
            match, found = route.matches(scope)
            if match is Match.FULL:
                return await route.handle({**scope, **found}, receive, with_headers)
            if match is Match.PARTIAL:
                error = _json({"error": f"This path does not take {scope['method']}."}, 405)
        await error(scope, receive, with_headers)


def routes(current: Callable[[], App | None], *, is_alone: bool) -> list[Route]:
    found = [Route(path, _Front(current)) for path in ("/console", "/console/{rest:path}")]
    return [*found, Route("/", RedirectResponse("/console"))] if is_alone else found
