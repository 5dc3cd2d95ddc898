"""Dev mode's store is in memory but its tools are real, so it obeys the real store's freezes."""

import logging
import os
import time
from pathlib import Path

from hookhost import HookhostError, Host, Store, Transaction

from ._ledger import Ledger
from ._value import Freeze

_log = logging.getLogger("hookhost.freeze")
_RETRY_SECONDS = 30


class RealStore:
    def __init__(self, host: Host) -> None:
        override = os.environ.get("HOOKHOST_RECEIPT_DB")
        named = override or host.settings.store or str(host.data_dir / "hookhost.db")
        base = Path.cwd() if override else host.config_dir
        self._place = named if "://" in named else base / Path(named).expanduser()
        self._store: Store | None = None
        self._ledger, self._next_try = Ledger(None), 0.0

    async def in_force(self) -> tuple[Freeze, ...]:
        """Empty if the store cannot be reached: dev mode is also for working without it."""
        is_absent = isinstance(self._place, Path) and not os.path.exists(self._place)
        if is_absent or time.monotonic() < self._next_try:
            return ()
        try:
            self._store = self._store or Store(self._place, {})
            return await self._store.read(self._read)
        except HookhostError as error:
            if not self._next_try:
                _log.warning("Dev mode cannot see whether calls are frozen. %s", error)
            self._next_try = time.monotonic() + _RETRY_SECONDS
            return ()

    def _read(self, transaction: Transaction) -> tuple[Freeze, ...]:
        has_table = transaction.query(
            "SELECT 1 FROM hookhost_schema WHERE owner = 'hookhost_freeze'"
        )
        return self._ledger.read(transaction).in_force if has_table else ()

    async def close(self) -> None:
        if self._store:
            await self._store.close()
