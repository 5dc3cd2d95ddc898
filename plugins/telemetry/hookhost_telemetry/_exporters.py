"""The exporters that the variables ask for, each watched so that an outage is logged once."""

import contextlib
import enum
import importlib
import logging
import shlex
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, MetricExportResult
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExportResult

from hookhost import printable

_log = logging.getLogger("hookhost.telemetry")
_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}
_CLASSES = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
}
_exporting = threading.local()


class Unusable(Exception):
    """Has what is wrong, and how to fix it."""


class Watched:
    """Stands in for an exporter, and keeps track of whether its collector answers."""

    def __init__(self, exporter: Any, signal: str, place: str) -> None:
        self._exporter, self.signal, self.place = exporter, signal, place
        self.trouble = ""
        """Why the latest attempt failed. It is set before the exporter's retries."""
        self.has_delivered = False
        self.is_quiet = False
        self._is_down = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._exporter, name)

    def export(self, data: Any, **options: Any) -> Any:
        _exporting.watched = self
        result: Any = (SpanExportResult if self.signal == "traces" else MetricExportResult).FAILURE
        try:
            result = self._exporter.export(data, **options)
        except Exception as error:
            self.trouble = type(error).__name__
        finally:
            _exporting.watched = None
        delivered = result.name == "SUCCESS"
        self.trouble = "" if delivered else self.trouble or "refused"
        self.has_delivered |= delivered
        self.report(self.trouble)
        return result

    def report(self, trouble: str) -> None:
        """Log the start and the end of an outage, and nothing in between."""
        was_down, self._is_down = self._is_down, bool(trouble)
        if not self.is_quiet and bool(trouble) != was_down:
            news = f"are being lost ({trouble})" if trouble else "arrive again"
            _log.warning("telemetry: The %s for %s %s.", self.signal, printable(self.place), news)


class _SdkLog(logging.Handler):
    """Takes the SDK's warnings, which Python would otherwise print: several for each failed
    batch, and some that quote headers. An application's own handlers still get them."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.complaints: list[str] | None = None
        self.has_overflowed = False

    def emit(self, record: logging.LogRecord) -> None:
        if watched := getattr(_exporting, "watched", None):
            watched.trouble = _cause(record) or watched.trouble or "refused"
        elif self.complaints is not None:
            if record.name == "opentelemetry.util.re":  # It quotes the header.
                self.complaints.append("A header is left out, as it is not NAME=VALUE.")
            else:
                self.complaints.append(record.getMessage()[:300])
        elif not self.has_overflowed and str(record.msg).startswith("Queue full"):
            self.has_overflowed = True
            _log.warning("telemetry: Spans come faster than they leave, so the oldest are lost.")


_sdk_log = _SdkLog()


@contextlib.contextmanager
def sdk_complaints() -> Iterator[list[str]]:
    """Yields what the SDK makes of the variables while it is set up.

    The handler stays for good, since an exporter's thread may retry after its host has stopped.
    """
    logging.getLogger("opentelemetry").addHandler(_sdk_log)
    _sdk_log.complaints, _sdk_log.has_overflowed = [], False
    try:
        yield _sdk_log.complaints
    finally:
        _sdk_log.complaints = None


def _cause(record: logging.LogRecord) -> str:
    """A status or the class of an error. Its text may hold a header, or the URL's query."""
    for value in record.args if isinstance(record.args, tuple) else ():
        if isinstance(value, enum.Enum):
            return value.name
        if isinstance(value, int):
            return f"HTTP {value}"
        if isinstance(value, BaseException):
            return type(value).__name__
    return ""


def exporters_for(signal: str, variables: Mapping[str, str]) -> list[Watched]:
    """For `traces` or `metrics`. Raises `Unusable`."""
    key = f"OTEL_{signal.upper()}_EXPORTER"
    names = {name.strip().lower() for name in variables.get(key, "otlp").split(",")} - {""}
    if unknown := sorted(names - {"otlp", "console", "none"}):
        cause = f"{key} names {unknown[0][:80]!r}, which hookhost does not have."
        raise Unusable(cause, "Use otlp, console or none.")
    found = [_otlp(signal, variables)] if "otlp" in names else []
    if "console" in names:  # Standard output belongs to the protocol, or to a command's answer.
        console = ConsoleSpanExporter if signal == "traces" else ConsoleMetricExporter
        found.append(Watched(console(out=sys.stderr), signal, "standard error"))
    return found


def _otlp(signal: str, variables: Mapping[str, str]) -> Watched:
    def setting(name: str) -> tuple[str, str]:
        own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}"
        key = own if own in variables else f"OTEL_EXPORTER_OTLP_{name}"
        return key, variables.get(key, "")

    key, protocol = setting("PROTOCOL")
    if (kind := _PROTOCOLS.get(protocol.lower() or "http/protobuf")) is None:
        cause = f"{key} is {protocol[:80]!r}, which hookhost does not speak."
        raise Unusable(cause, "Use http/protobuf or grpc.")
    module, name = _CLASSES[signal]
    try:
        found = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{kind}.{module}")
    except ImportError:
        package = f"opentelemetry-exporter-otlp-proto-{kind}"
        raise Unusable(
            f"The protocol {protocol or 'http/protobuf'} needs {package}, which is not installed.",
            f"Change {key}, or run: {shlex.quote(sys.executable)} -m pip install {package}",
        ) from None
    place = _place(*setting("ENDPOINT"), kind)
    return Watched(getattr(found, name)(), signal, place)


def _place(key: str, endpoint: str, kind: str) -> str:
    """The collector's origin, since the rest of a URL may hold a secret."""
    if not endpoint:
        return f"http://localhost:{4317 if kind == 'grpc' else 4318}"
    if kind == "grpc" and not endpoint.startswith(("http://", "https://")):
        return endpoint.rpartition("@")[2]
    try:
        url = urlsplit(endpoint)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise Unusable(f"{key} is not a URL.", "Write it as https://HOST:PORT, or with http://.")
