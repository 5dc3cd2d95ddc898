"""The providers that spans and durations go to, from their start to a stop that never hangs."""

import asyncio
import atexit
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
        tracers, meters = _global_providers() if settings.env is None else (None, None)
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
        self._shutdown = _Jobs([(provider.shutdown, watched) for provider, watched in self._own])
        atexit.register(self._close_at_exit)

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
        troubles = await _Jobs(jobs).attempt(_PROBE_SECONDS)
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
        atexit.unregister(self._close_at_exit)
        await asyncio.sleep(0)  # Lets the last call's span end.
        is_known = self._is_outage_known()
        seconds = min(self._flush_timeout, _FLUSH_IN_OUTAGE) if is_known else self._flush_timeout
        for each in self._watched:
            each.is_quiet, each.has_delivered = is_known, False
        troubles = await self._shutdown.attempt(seconds)
        for each in self._watched:
            if trouble := troubles.get(each):
                each.report(trouble)
            each.is_quiet = True
        with contextlib.suppress(OSError):
            if self._outage and troubles and not is_known:
                self._outage.touch(0o600)
            elif self._outage and not troubles and any(e.has_delivered for e in self._watched):
                self._outage.unlink(missing_ok=True)

    def _close_at_exit(self) -> None:
        """An application that embeds a host, as with `govern(agent)`, may never stop it."""
        asyncio.run(self.close())

    def _is_outage_known(self) -> bool:
        with contextlib.suppress(OSError):
            if self._outage:
                return 0 <= time.time() - self._outage.stat().st_mtime < _OUTAGE_SECONDS
        return False


class _Jobs:
    """Export jobs. Their threads are started early, because none can start while Python exits.

    The SDK's own timeouts leave out name lookups and slow replies. A daemon thread that is given
    up on holds up neither the loop nor the process's exit.
    """

    def __init__(self, jobs: list[tuple[Any, list[Watched]]]) -> None:
        self._go, self._threads = threading.Event(), dict[Watched, threading.Thread]()
        for job, exporters in jobs:
            thread = threading.Thread(None, self._run, "hookhost-telemetry", [job], daemon=True)
            self._threads |= dict.fromkeys(exporters, thread)
            thread.start()

    def _run(self, job: Callable[[], object]) -> None:
        self._go.wait()
        with contextlib.suppress(Exception):
            job()

    async def attempt(self, seconds: float) -> dict[Watched, str]:
        """Run them until each has ended or met trouble. Returns the troubles."""
        running, deadline = self._threads.items(), time.monotonic() + seconds
        for each in self._threads:
            each.trouble = ""
        self._go.set()
        while time.monotonic() < deadline and any(
            thread.is_alive() and not each.trouble for each, thread in running
        ):
            await asyncio.sleep(0.002)
        return {e: e.trouble or _NO_ANSWER for e, t in running if e.trouble or t.is_alive()}


def _global_providers() -> tuple[Any, Any]:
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
