"""How each adopted server last stood. Only its client can start one, so commands read this."""

import contextlib
import json
import time
from typing import TYPE_CHECKING, Any

from hookhost import HookhostError, Transaction

from ._settings import Origin

if TYPE_CHECKING:
    from ._server import Server

MIGRATION = """CREATE TABLE upstream_adopted (
    server TEXT PRIMARY KEY, status TEXT NOT NULL, seen DOUBLE PRECISION NOT NULL)"""
_DAY = 24 * 3600
_KEPT_SECONDS = 30 * _DAY


class Entry:
    def __init__(self, server: "Server") -> None:
        self._server = server
        self._written, self._written_at = "", 0.0

    async def update(self) -> None:
        server, offers = self._server, self._server.offers
        if not isinstance(origin := server.settings.adopted, Origin):
            return
        status = {
            "name": server.name,
            "state": "adopted",
            "scope": origin.scope,
            "protocol": server.client and server.client.version,
            "tools": [offer.name for offer in offers.of("tool") if offers.trusts(offer)],
            "problem": server.problem or None,
            "notes": server.notes,
            "held": [name for name, offer in offers.current.items() if offers.has_changed(offer)],
        }
        text = json.dumps(status)
        if text != self._written or time.monotonic() - self._written_at > _DAY:
            with contextlib.suppress(HookhostError):  # The pins report a store that is down.
                await server.host.store.write(lambda t: _write(t, offers.key, text))
                self._written, self._written_at = text, time.monotonic()


def _write(transaction: Transaction, key: str, status: str) -> None:
    sql = "DELETE FROM upstream_adopted WHERE server = ? OR seen < ?"
    transaction.execute(sql, (key, transaction.now - _KEPT_SECONDS))
    sql = "INSERT INTO upstream_adopted VALUES (?, ?, ?)"
    transaction.execute(sql, (key, status, transaction.now))


def statuses(transaction: Transaction) -> dict[str, dict[str, Any]]:
    sql = "SELECT server, status FROM upstream_adopted WHERE seen > ? ORDER BY server"
    rows = transaction.query(sql, (transaction.now - _KEPT_SECONDS,))
    return {key: json.loads(status) for key, status in rows}
