"""The providers that spans and durations go to, from their start to a stop that never hangs."""

import asyncio
import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricsData, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from hookhost import Finding, __version__

from ._exporters import Unusable, Watched, exporters_for, sdk_complaints
from ._settings import Settings, in_environment

_PROBE_SECONDS = 5
_OUTAGE_SECONDS, _FLUSH_IN_OUTAGE = 60, 0.05
_NO_ANSWER = "no answer in time"


class Export:
    """Our own providers stay private. As global ones they would also export the MCP SDK's and
    FastMCP's spans, which hold error texts."""

    def __init__(self, settings: Settings, variables: Mapping[str, str], folder: Path | None):
        self._flush_timeout = settings.flush_timeout
        self._outage = folder and folder / "telemetry-outage"
        """Touched by a process whose last batch was lost, for the processes that follow it."""
        self._watched: list[Watched] = []
        self._own: list[tuple[Any, list[Watched]]] = []
        self.faults: list[Finding] = []
        tracers, meters = _applications() if settings.env is None else (None, None)
        self._borrowed = [name for name, p in (("traces", tracers), ("metrics", meters)) if p]
        if not (tracers and meters):
            with in_environment(variables), sdk_complaints() as complaints:
                self._resource = _resource()
                tracers = tracers or self._provider("traces", self._tracers, variables)
                meters = meters or self._provider("metrics", self._meters, variables)
            fix = "Correct the OTEL_* variable."
            self.faults += [Finding("warning", text, fix) for text in dict.fromkeys(complaints)]
        self.tracers: trace.TracerProvider = tracers or trace.NoOpTracerProvider()
        self.meters: metrics.MeterProvider = meters or metrics.NoOpMeterProvider()

    def _provider(
        self, signal: str, make: Callable[[Any], Any], variables: Mapping[str, str]
    ) -> Any:
        try:
            if exporters := exporters_for(signal, variables):
                self._own.append((provider := make(exporters), exporters))
                self._watched += exporters
                return provider
        except Unusable as unusable:
            cause, fix = unusable.args
            self.faults.append(Finding("problem", f"No {signal} are sent. {cause}", fix))
        except Exception as error:
            said = str(error)[:300] if isinstance(error, ValueError) else type(error).__name__
            fix = "Correct the OTEL_* variables."
            self.faults.append(Finding("problem", f"No {signal} are sent: {said}", fix))
        return None

    def _tracers(self, exporters: list[Any]) -> TracerProvider:
        # Its own handler would hold up the process's exit for 30 seconds.
        provider = TracerProvider(resource=self._resource, shutdown_on_exit=False)
        for exporter in exporters:
            provider.add_span_processor(BatchSpanProcessor(exporter))
        return provider

    def _meters(self, exporters: list[Any]) -> MeterProvider:
        readers = [PeriodicExportingMetricReader(exporter) for exporter in exporters]
        return MeterProvider(readers, self._resource, shutdown_on_exit=False)

    async def check(self) -> list[Finding]:
        """Send each collector an empty batch."""

        def probe(watched: Watched) -> None:
            watched.export([] if watched.signal == "traces" else MetricsData([]))

        found = [Finding("ok", f"The application's provider gets the {s}.") for s in self._borrowed]
        remote = [each for each in self._watched if each.place != "standard error"]
        for each in remote:
            each.is_quiet = True
        jobs = [(lambda each=each: probe(each), [each]) for each in remote]
        troubles = await _attempt(jobs, _PROBE_SECONDS)
        for each in self._watched:
            each.is_quiet = False
            if trouble := troubles.get(each):
                cause = f"The {each.signal} do not reach {each.place} ({trouble})."
                fix = "Check the collector, and the endpoint, protocol and headers."
                found.append(Finding("warning", cause, fix))
            else:
                found.append(Finding("ok", f"The {each.signal} go to {each.place}."))
        idle = Finding("warning", "Both exporters are none.", "Remove [telemetry], or name one.")
        return self.faults + found or [idle]

    async def close(self) -> None:
        """An interceptor's call lasts until its process ends. So while the collector is out, only
        one process a minute waits for it in full, and only that one says so."""
        await asyncio.sleep(0)  # Lets the last call's span end.
        is_known = self._is_outage_known()
        seconds = min(self._flush_timeout, _FLUSH_IN_OUTAGE) if is_known else self._flush_timeout
        for each in self._watched:
            each.is_quiet, each.has_delivered = is_known, False
        troubles = await _attempt([(p.shutdown, watched) for p, watched in self._own], seconds)
        for each in self._watched:
            if trouble := troubles.get(each):
                each.report(trouble)
            each.is_quiet = True
        with contextlib.suppress(OSError):
            if self._outage and troubles and not is_known:
                self._outage.touch(0o600)
            elif self._outage and not troubles and any(e.has_delivered for e in self._watched):
                self._outage.unlink(missing_ok=True)

    def _is_outage_known(self) -> bool:
        with contextlib.suppress(OSError):
            if self._outage:
                return 0 <= time.time() - self._outage.stat().st_mtime < _OUTAGE_SECONDS
        return False


async def _attempt(jobs: list[tuple[Any, list[Watched]]], seconds: float) -> dict[Watched, str]:
    """Run jobs that export, until each has ended or met trouble. Returns the troubles.

    The SDK's own timeouts leave out name lookups and slow replies. A daemon thread that is given
    up on holds up neither the loop nor the process's exit.
    """

    def run(job: Callable[[], object]) -> None:
        with contextlib.suppress(Exception):
            job()

    running = []
    for job, exporters in jobs:
        thread = threading.Thread(target=run, args=[job], name="hookhost-telemetry", daemon=True)
        for each in exporters:
            each.trouble = ""
            running.append((thread, each))
        thread.start()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and any(t.is_alive() and not e.trouble for t, e in running):
        await asyncio.sleep(0.002)
    return {e: e.trouble or _NO_ANSWER for t, e in running if e.trouble or t.is_alive()}


def _applications() -> tuple[Any, Any]:
    """The global providers, where an application that embeds hookhost has set them."""
    tracers, meters = trace.get_tracer_provider(), metrics.get_meter_provider()
    # The API's stand-in for a meter provider has no public name.
    has_meters = type(meters).__name__ != "_ProxyMeterProvider"
    has_tracers = not isinstance(tracers, trace.ProxyTracerProvider)
    return tracers if has_tracers else None, meters if has_meters else None


def _resource() -> Resource:
    """Without an instance id, the metrics of two processes would overwrite each other."""
    ours = {
        "service.name": "hookhost",
        "service.version": __version__,
        "service.instance.id": str(uuid.uuid4()),
    }
    return Resource.create({**ours, **OTELResourceDetector().detect().attributes})
