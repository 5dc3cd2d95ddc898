"""The hooks. None of them raises during a call, and OpenTelemetry is imported only at the start."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import logging
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from hookhost import Call, Finding, HookhostError, Host, Outcome, hookimpl, printable

from ._settings import SECRET_VARIABLES, Settings

if TYPE_CHECKING:
    from ._export import Export
    from ._recorder import Recorder

_log = logging.getLogger("hookhost.telemetry")


class Telemetry:
    """Sends a span and a duration for every call. Reach it as `host.plugins["telemetry"]`."""

    def __init__(self, settings: Settings, host: Host) -> None:
        if not _is_installed():
            raise HookhostError(
                "It needs the extra `telemetry`, which is not installed. Remove [telemetry], or "
                f"run: {shlex.quote(sys.executable)} -m pip install opentelemetry-sdk "
                "opentelemetry-exporter-otlp-proto-http"
            )
        self._settings, self._host = settings, host
        self._export: Export | None = None
        self._recorder: Recorder | None = None
        self._idle: list[Finding] = []
        """Why nothing is sent, if nothing is."""
        self._has_failed = False
        self.secret_variables = SECRET_VARIABLES if settings.env is None else ()
        self.start_timeout = settings.flush_timeout  # The host adds it to the time for `stop` too.

    @hookimpl
    async def start(self) -> None:
        """Variables may be a client's and not meant for us, so a bad one stops no call."""
        variables, self._idle = self._settings.variables(), []
        if variables.get("OTEL_SDK_DISABLED", "").lower() == "true":
            self._idle = [Finding("warning", "OTEL_SDK_DISABLED is true.", "Unset it to send.")]
            return
        try:
            from ._export import Export
            from ._recorder import Recorder

            folder = None if self._host.dev else self._host.data_dir
            self._export = Export(self._settings, variables, folder)
            self._recorder = Recorder(self._export.tracers, self._export.meters)
        except Exception as error:
            cause = f"Nothing is sent: OpenTelemetry failed to start ({type(error).__name__})."
            self._idle = [Finding("problem", cause, "Check the OTEL_* variables.")]
        for finding in self._export.faults if self._export else self._idle:
            _log.warning("telemetry: %s %s", printable(finding.message), finding.fix)

    @hookimpl(tryfirst=True)
    async def before_run(self, call: Call) -> None:
        if self._recorder is not None:
            self._safely(self._recorder.begin, call)

    @hookimpl(trylast=True)
    async def after_call(self, call: Call, outcome: Outcome) -> None:
        # Outside the hook, since an application's span processor may block past hook_timeout.
        if self._recorder is not None:
            asyncio.get_running_loop().call_soon(self._safely, self._recorder.end, call, outcome)

    @contextlib.contextmanager
    def client_span(self, attributes: dict[str, Any]) -> Iterator[Mapping[str, str]]:
        """Trace an MCP request that a running tool sends. Yields the keys for its `_meta`.

        `attributes` must have `mcp.method.name`. They are read again at the end, so add
        `error.type` to them if the request fails.
        """
        recorder = self._recorder
        sending = recorder and self._safely(recorder.begin_request, attributes)
        try:
            yield sending.carrier if sending else {}
        finally:
            if recorder and sending:
                self._safely(recorder.end_request, sending, attributes)

    def _safely(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            if not self._has_failed:
                kind = type(error).__name__
                _log.warning("telemetry: A span was lost (%s). Later ones are not logged.", kind)
            self._has_failed = True
            return None

    @hookimpl
    async def check_health(self) -> list[Finding]:
        return self._idle + (await self._export.check() if self._export else [])

    @hookimpl
    async def stop(self) -> None:
        export, self._export, self._recorder = self._export, None, None
        if export is not None:
            await export.close()


def _is_installed() -> bool:
    try:
        return all(
            map(importlib.util.find_spec, ["opentelemetry.sdk", "opentelemetry.exporter.otlp"])
        )
    except ImportError:
        return False
