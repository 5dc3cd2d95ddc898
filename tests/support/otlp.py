"""An OTLP/HTTP receiver in the test's own process, on OpenTelemetry's protocol definitions."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def _values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Receiver(ThreadingHTTPServer):
    """Use it with `with`. It answers with `status`, or never while that is None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.status = f"http://127.0.0.1:{self.server_port}", 200
        self.spans, self.points, self.bodies, self.headers = [], [], [], []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def table(self, **more):
        """A `[telemetry]` that sends here, and waits however busy the machine is."""
        return {"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, **more}, "flush_timeout": 20}

    def toml(self, **more):
        lines = "".join(f'{key} = "{value}"\n' for key, value in self.table(**more)["env"].items())
        return f"[telemetry]\nflush_timeout = 20\n[telemetry.env]\n{lines}"

    def span_of(self, result):
        """The one server span with the audit id of this result."""
        wanted = getattr(result, "meta", None) or result["_meta"]
        ids = [span.attributes.get("hookhost.audit_id") for span in self.spans]
        assert ids.count(wanted["hookhost/audit_id"]) == 1
        return self.spans[ids.index(wanted["hookhost/audit_id"])]

    def take_traces(self, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [
                SimpleNamespace(
                    name=span.name,
                    kind=Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                    trace=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                    links=[link.span_id.hex() for link in span.links],
                    failed=span.status.code == Status.STATUS_CODE_ERROR,
                    start=span.start_time_unix_nano,
                    end=span.end_time_unix_nano,
                    attributes=_values(span.attributes),
                    resource=_values(resource.resource.attributes),
                )
                for scope in resource.scope_spans
                for span in scope.spans
            ]

    def take_metrics(self, body):
        self.points += [
            SimpleNamespace(
                name=metric.name,
                unit=metric.unit,
                count=point.count,
                bounds=list(point.explicit_bounds),
                attributes=_values(point.attributes),
            )
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.histogram.data_points
        ]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(length := int(self.headers.get("content-length", 0)))
        if len(body) < length:  # The sender's process has ended.
            return
        server, status = self.server, self.server.status
        if status == 200:
            {"/v1/traces": server.take_traces, "/v1/metrics": server.take_metrics}[self.path](body)
        server.headers.append(self.headers)
        server.bodies.append(body)
        if status is None:
            server.closing.wait()
        self.send_response(status or 400)
        self.send_header("content-length", "0")
        self.end_headers()
