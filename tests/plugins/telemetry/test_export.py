"""Where telemetry goes, and that no fault of it reaches a call."""

import os
import socket
import sys

import pytest

from hookhost import HookhostError, Host, Tool, run_program
from hookhost.testing import make_host, stub_tool
from hookhost_telemetry import Telemetry
from support.upstreams import until

PATIENT = {"flush_timeout": 20}


def host_with(table):
    return make_host(Telemetry, stub_tool("work"), config={"telemetry": table})


async def one_call(table):
    async with host_with(table) as host:
        assert (await host.call("work")).text == "{}"


async def findings(table):
    async with host_with(table) as host:
        assert (await host.call("work")).text == "{}"
        return [finding for _, finding in await host.check_health()]


async def test_the_standard_variables_are_obeyed(otlp, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "gateway")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=caf%C3%A9,service.instance.id=one")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    await one_call(PATIENT)
    wanted = {"service.name": "gateway", "team": "café", "service.instance.id": "one"}
    assert wanted.items() <= otlp.spans[0].resource.items()
    assert [head["authorization"] for head in otlp.headers] == ["Bearer abc"]

    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    await one_call(PATIENT)
    assert (len(otlp.spans), len(otlp.points)) == (1, 1)

    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    assert "OTEL_SDK_DISABLED" in (await findings(PATIENT))[0].message and len(otlp.bodies) == 2


async def test_the_table_replaces_the_variables_and_leaves_them_as_they_were(otlp, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{otlp.url}/elsewhere")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "theirs=1")
    before = dict(os.environ)
    await one_call(otlp.table(OTEL_EXPORTER_OTLP_TRACES_HEADERS="ours=1"))
    assert len(otlp.spans) == 1 and dict(os.environ) == before
    assert any(h["ours"] for h in otlp.headers) and not any(h["theirs"] for h in otlp.headers)


async def test_a_tools_child_gets_no_collector_secret(otlp, monkeypatch):
    async def env(arguments, call):
        return (await run_program(["env"])).stdout

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "key=hush-7f3a")
    for table in (PATIENT, otlp.table(OTEL_EXPORTER_OTLP_HEADERS="key=hush-7f3a")):
        async with make_host(Telemetry, Tool("env", env), config={"telemetry": table}) as host:
            shown = (await host.call("env")).text
        assert otlp.url in shown and "hush" not in shown
        monkeypatch.delenv("OTEL_EXPORTER_OTLP_HEADERS", raising=False)


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("EXPORTER_OTLP_PROTOCOL", "grpc", "pip install opentelemetry-exporter-otlp-proto-grpc"),
        ("EXPORTER_OTLP_TRACES_PROTOCOL", "http/json", "Use http/protobuf or grpc."),
        ("EXPORTER_OTLP_ENDPOINT", "hush:4318", "OTEL_EXPORTER_OTLP_ENDPOINT is not a URL"),
        ("TRACES_EXPORTER", "zipkin", "Use otlp, console or none."),
        ("TRACES_SAMPLER", "sometimes", "sometimes"),
        ("EXPORTER_OTLP_HEADERS", "Bearer hush", "not NAME=VALUE"),
        ("BSP_MAX_QUEUE_SIZE", "-1", "max_queue_size"),
    ],
)
async def test_a_bad_variable_is_named_and_stops_no_call(
    otlp, monkeypatch, logged, name, value, said
):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc", None)
    first = (await findings(otlp.table(**{f"OTEL_{name}": value})))[0]
    assert first.status != "ok" and said in f"{first.message} {first.fix}" and said in logged[0]
    assert "hush" not in f"{first}{logged}"


def test_a_bad_table_or_a_missing_extra_stops_the_start(monkeypatch):
    with pytest.raises(HookhostError, match="only variables named OTEL_"):
        host_with({"env": {"PATH": "/"}})
    with pytest.raises(HookhostError, match="flush_timeout must be from 0 to 20"):
        host_with({"flush_timeout": -1})
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    with pytest.raises(HookhostError, match=r"the extra `telemetry`.*pip install"):
        Host.load({"telemetry": {}})


async def test_doctor_tries_the_collector(otlp):
    assert [finding.status for finding in await findings(otlp.table())] == ["ok", "ok"]
    otlp.status = 401
    assert (await findings(otlp.table()))[0].message.endswith(f"reach {otlp.url} (HTTP 401).")


async def test_an_outage_is_logged_at_its_start_and_its_end(otlp, logged):
    otlp.status = 400
    table = otlp.table(OTEL_BSP_SCHEDULE_DELAY="1", OTEL_METRICS_EXPORTER="none")
    async with host_with(table) as host:
        for count in range(1, 5):
            await host.call("work")
            await until(lambda count=count: len(otlp.bodies) == count)
        otlp.status = 200
        await host.call("work")
    lost, back = logged
    assert lost.endswith("are being lost (HTTP 400).") and back.endswith("arrive again.")


async def test_a_hanging_collector_holds_up_no_call_and_only_the_first_stop(otlp, logged, home):
    otlp.status = None
    table = otlp.table(
        OTEL_BSP_SCHEDULE_DELAY="1",
        OTEL_BSP_MAX_QUEUE_SIZE="2",
        OTEL_BSP_MAX_EXPORT_BATCH_SIZE="1",
        OTEL_EXPORTER_OTLP_TIMEOUT="1000",
        OTEL_METRICS_EXPORTER="none",
    )
    async with host_with(table | {"flush_timeout": 0.01}) as host:
        await host.call("work")
        await until(lambda: otlp.bodies)
        assert [(await host.call("work")).text for _ in range(10)] == ["{}"] * 10
    overflow, lost = logged
    assert "oldest are lost" in overflow and lost.endswith("(no answer in time).")
    await one_call(table)
    assert len(logged) == 2 and (home / "telemetry-outage").exists()

    await until(lambda: len(otlp.bodies) == 2)
    otlp.status = 200
    os.utime(home / "telemetry-outage", (0, 0))
    await one_call(table)
    assert len(otlp.spans) == 1 and not (home / "telemetry-outage").exists()


async def test_the_last_batch_gets_its_flush_timeout_though_hooks_have_less(otlp, logged):
    await one_call(otlp.table())  # The first start imports the SDK, which takes long.
    otlp.status = None
    table = otlp.table(OTEL_METRICS_EXPORTER="none") | {"flush_timeout": 1}
    config = {"telemetry": table, "host": {"hook_timeout": 0.5}}
    async with make_host(Telemetry, stub_tool("work"), config=config) as host:
        await host.call("work")
    (lost,) = logged
    assert lost.endswith("(no answer in time).")


async def test_a_stop_does_not_wait_out_the_retries_for_a_dead_collector(otlp, logged):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://ann:hush@127.0.0.1:{deaf.getsockname()[1]}"
        more = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1.5", "OTEL_METRICS_EXPORTER": "none"}
        await one_call(otlp.table(OTEL_EXPORTER_OTLP_ENDPOINT=url, **more))
    (line,) = logged
    assert "are being lost" in line and "no answer" not in line and "hush" not in line


@pytest.fixture
def application(monkeypatch):
    """An application's global providers. The real setters work only once in a process."""
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    tracers, reader = TracerProvider(shutdown_on_exit=False), InMemoryMetricReader()
    meters = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: tracers)
    monkeypatch.setattr("opentelemetry.metrics.get_meter_provider", lambda: meters)
    return tracers, reader


async def test_an_applications_providers_are_used_and_left_running(otlp, application):
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    (tracers, reader), kept = application, InMemorySpanExporter()
    tracers.add_span_processor(SimpleSpanProcessor(kept))
    with tracers.get_tracer("theirs").start_as_current_span("request"):
        await one_call({})
    ours, theirs = kept.get_finished_spans()
    assert ours.name == "tools/call work" and ours.parent.span_id == theirs.context.span_id
    assert "mcp.server.operation.duration" in reader.get_metrics_data().to_json()
    assert not otlp.bodies

    await one_call(otlp.table())
    assert len(otlp.spans) == 1 and len(kept.get_finished_spans()) == 2


@pytest.mark.parametrize("step", ["Tracer.start_span", "Span.end"])
async def test_a_fault_of_telemetry_neither_refuses_nor_marks_a_call(
    otlp, logged, monkeypatch, step
):
    def fail(*_arguments, **_more):
        raise RuntimeError("a bug")

    monkeypatch.setattr(f"opentelemetry.sdk.trace.{step}", fail)
    async with host_with(otlp.table()) as host:
        for _ in range(3):
            result = await host.call("work")
            assert result.text == "{}" and "hookhost/after_call_failed" not in result.meta
            with host.plugins["telemetry"].client_span({"mcp.method.name": "ping"}):
                pass
    assert len(logged) == 1 and "RuntimeError" in logged[0]
