"""`/readyz`: whether a call that came now would be judged, and not refused for a fault."""

import asyncio
import logging
import math
import time

from starlette.responses import JSONResponse, Response

from .._host.host import Host
from .._model.errors import describe
from .._model.text import printable

_log = logging.getLogger("hookhost")
_ANSWER_LASTS = 1
_TIMEOUT = 3


def readiness(is_ready: bool) -> Response:
    """The cause is only logged. It may name a file or the database, and anybody may ask."""
    status, code = ("ready", 200) if is_ready else ("not ready", 503)
    return JSONResponse({"status": status}, code, {"Cache-Control": "no-store"})


class Readiness:
    """Probes share one check a second, so that strangers cannot crowd out calls."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._check: asyncio.Task[str] | None = None
        self._checked = -math.inf
        self._fault = ""

    async def answer(self) -> Response:
        is_old = time.monotonic() - self._checked >= _ANSWER_LASTS
        if self._check is None or (self._check.done() and is_old):
            self._check = asyncio.create_task(self._find_fault())
        await asyncio.wait([check := self._check], timeout=_TIMEOUT)
        fault = check.result() if check.done() else f"The check took over {_TIMEOUT} s."
        if fault and not self._fault:
            _log.error("Not ready. %s", printable(fault))
        elif self._fault and not fault:
            _log.warning("Ready again.")
        self._fault = fault
        return readiness(not fault)

    async def _find_fault(self) -> str:
        try:
            await self._host.check_ready()
            await self._host.store.write(lambda transaction: None)
        except Exception as error:
            return describe(error)
        finally:
            self._checked = time.monotonic()
        return ""
