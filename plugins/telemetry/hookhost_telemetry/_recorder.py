"""Makes the spans and durations of calls, and of the requests that tools send."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from opentelemetry import context, trace
from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hookhost import Call, Outcome, __version__

from ._attributes import ERROR, METHOD, Series, of_call, of_outcome, span_name

_BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_MAX_HEADER = 512
_NOTE = "traceparent"
_W3C = TraceContextTextMapPropagator()


class Sending(NamedTuple):
    span: Span
    carrier: dict[str, str]
    token: Any
    started: float


class Recorder:
    def __init__(self, tracers: TracerProvider, meters: MeterProvider) -> None:
        self._tracer = tracers.get_tracer("hookhost", __version__)
        meter = meters.get_meter("hookhost", __version__)
        self._server, self._client = (
            meter.create_histogram(
                f"mcp.{side}.operation.duration",
                unit="s",
                description=f"How long an MCP request took, as its {side} saw it.",
                explicit_bucket_boundaries_advisory=_BUCKETS,
            )
            for side in ("server", "client")
        )
        self._server_series, self._client_series = Series(), Series()
        self._open: dict[Call, tuple[Span, dict[str, Any]]] = {}

    def begin(self, call: Call) -> None:
        """Before the tool runs, so that what it does has the call's span for a parent."""
        if not call.external:
            span, _ = self._open[call] = self._start(call)
            context.attach(trace.set_span_in_context(span))  # It ends with the call's own task.
        elif parents := _parents(call, {}):
            # Another process may end this call, and notes are all that it gets.
            call.note(_NOTE, _carrier(trace.NonRecordingSpan(parents[0]))["traceparent"])

    def end(self, call: Call, outcome: Outcome) -> None:
        span, known = self._open.pop(call) if call in self._open else self._start(call)
        learnt = of_outcome(call, outcome, known[METHOD])
        whole = known | learnt
        # The context lets the SDK attach the span to the duration as an exemplar.
        self._server.record(
            outcome.duration, self._server_series.of(whole), trace.set_span_in_context(span)
        )
        if span.is_recording():
            span.update_name(span_name(whole))
            _finish(span, learnt)

    def _start(self, call: Call) -> tuple[Span, dict[str, Any]]:
        envelope = call.peer.envelope if call.peer else {}
        attributes, parents = of_call(call, envelope), _parents(call, envelope)
        parent = trace.NonRecordingSpan(parents[0]) if parents else trace.INVALID_SPAN
        span = self._tracer.start_span(
            span_name(attributes),
            trace.set_span_in_context(parent),
            SpanKind.SERVER,
            attributes,
            [Link(other) for other in parents[1:]],
            start_time=time.time_ns() - int(call.elapsed * 1e9),
        )
        return span, attributes

    def begin_request(self, attributes: Mapping[str, Any]) -> Sending:
        span = self._tracer.start_span(span_name(attributes), None, SpanKind.CLIENT, attributes)
        # The MCP SDK stamps a request with the current span, so that must be this one.
        token = context.attach(trace.set_span_in_context(span))
        return Sending(span, _carrier(span), token, time.perf_counter())

    def end_request(self, sending: Sending, attributes: Mapping[str, Any]) -> None:
        seconds = time.perf_counter() - sending.started
        try:
            self._client.record(seconds, self._client_series.of(attributes))
        finally:
            context.detach(sending.token)
        _finish(sending.span, attributes)


def _finish(span: Span, attributes: Mapping[str, Any]) -> None:
    span.set_attributes(attributes)
    if ERROR in attributes:
        span.set_status(StatusCode.ERROR)  # With no description, which would quote content.
    span.end()


def _carrier(span: Span) -> dict[str, str]:
    """Baggage is left out: it would take a caller's text to a server, past every guard."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return carrier


def _parents(call: Call, envelope: Mapping[str, str]) -> list[SpanContext]:
    """The call's parent first, and then those that it only links to."""
    noted = _extract(call.notes) if call.external else None
    ambient = trace.get_current_span().get_span_context()
    found = filter(None, [noted, _extract(call.meta), ambient, _extract(envelope)])
    distinct: dict[tuple[int, int], SpanContext] = {}
    for each in found:
        if each.is_valid:
            distinct.setdefault((each.trace_id, each.span_id), each)
    return list(distinct.values())


def _extract(given: Mapping[str, Any]) -> SpanContext | None:
    if "traceparent" not in given:
        return None
    carrier = {
        key: value
        for key in ("traceparent", "tracestate")
        if isinstance(value := given.get(key), str) and len(value) <= _MAX_HEADER
    }
    return trace.get_current_span(_W3C.extract(carrier, context.Context())).get_span_context()
