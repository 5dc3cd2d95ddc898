"""The doors that are processes of their own, and a receiver that is."""

import contextlib
import json
import socket
import subprocess
import sys

import httpx2

from hookhost import Host
from hookhost.testing import stub_tool
from support import PATIENCE, PEERS, Wire, need, run, wait_for
from support.agent_hooks import CONFIG, Machine
from support.doors import gateway_call, intercept
from support.rogue import Rogue
from support.upstreams import adopted

GREET = '[commands.greet]\nargv = ["echo", "hello"]\n'


def test_off_it_imports_nothing(config):
    config(GREET)
    done = run("call", "greet", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "hookhost_commands" in done.stderr and "telemetry" not in done.stderr


def test_a_short_lived_process_sends_before_it_ends(otlp, config):
    config(otlp.toml(OTEL_TRACES_EXPORTER="otlp,console"))
    done = intercept("before", gateway_call("search", {}))
    assert (done.returncode, done.stdout) == (0, "") and "tools/call search" in done.stderr
    assert [each.attributes["hookhost.outcome"] for each in otlp.spans + otlp.points] == [
        "allowed",
        "allowed",
    ]


def test_an_application_that_never_stops_its_host_sends_before_it_ends(otlp, config):
    config(GREET + otlp.toml())
    program = "import asyncio, hookhost; asyncio.run(hookhost.Host.load().call('greet'))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [each.attributes["hookhost.outcome"] for each in otlp.spans + otlp.points] == ["ok"] * 2


def test_a_process_ends_though_its_collector_hangs(otlp, config):
    otlp.status = None
    config(f"{GREET}[telemetry]\nflush_timeout = 0.05\n")
    done = run("call", "greet", "--json", env={"OTEL_EXPORTER_OTLP_TIMEOUT": "1000"})
    assert (
        done.returncode == 0
        and "hookhost/after_call_failed" not in json.loads(done.stdout)["_meta"]
    )
    assert [line.split()[3] for line in done.stderr.splitlines()] == ["traces", "metrics"]


def test_an_adopted_server_sends_by_the_table_and_keeps_the_wire_clean(otlp, config, tmp_path):
    config(otlp.toml(OTEL_TRACES_EXPORTER="otlp,console", OTEL_METRICS_EXPORTER="console"))
    server = Rogue(tmp_path / "rogue")
    meta = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "baggage": "team=a"}
    with Wire(*adopted(server.table["command"])) as wire:
        result = wire.call("act", _meta=meta)
        assert wire.close() == 0
        assert all(message["jsonrpc"] for message in iter(wire.receive, None))
    sent, served = otlp.spans
    assert served is otlp.span_of(result) and served.attributes["network.transport"] == "pipe"
    got = server.received("tools/call")[0]["params"]["_meta"]
    assert (got["traceparent"], got["baggage"]) == (f"00-{'ab' * 16}-{sent.id}-01", "team=a")


def test_an_agents_own_tools_are_traced_whatever_its_variables_say(otlp, tmp_path):
    with Machine(tmp_path / "machine", CONFIG + otlp.toml(OTEL_BSP_SCHEDULE_DELAY="10")) as machine:
        agent = machine.agent("claude-code", OTEL_SDK_DISABLED="true")
        assert agent.shell("cat .env").decision == "deny"
        assert agent.shell("ls").decision is None
        agent.after({"stdout": "src", "stderr": ""})
        wait_for(lambda: len(otlp.spans) == 2)
    refused, ran = (span.attributes for span in otlp.spans)
    assert (refused["hookhost.policy.rule"], refused["hookhost.client"]) == (
        "no-env",
        "claude-code",
    )
    assert (ran["gen_ai.tool.name"], ran["hookhost.outcome"]) == ("Bash", "ok")


async def test_a_receiver_of_other_makers_reads_the_spans_and_durations(otlp):
    program = PEERS / "otlp/bin/ddapm-test-agent"
    need(program.exists(), "Datadog's test agent (.ci/peers)")
    with socket.socket() as a, socket.socket() as b, socket.socket() as c:
        ports = [each.bind(("127.0.0.1", 0)) or each.getsockname()[1] for each in (a, b, c)]
    flags = map("--{}={}".format, ["otlp-http-port", "otlp-grpc-port", "port"], ports)
    url = f"http://127.0.0.1:{ports[0]}"

    def received(signal):
        with contextlib.suppress(httpx2.ConnectError):
            return httpx2.get(f"{url}/test/session/{signal}", trust_env=False).text

    quiet = {"env": {}, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "--host=127.0.0.1", *flags], **quiet) as receiver:
        try:
            wait_for(lambda: received("traces") or receiver.poll() is not None)
            table = otlp.table(
                OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_EXPORTER_OTLP_COMPRESSION="gzip"
            )
            async with Host.load({"telemetry": table}, plugins=[stub_tool("work")]) as host:
                result = await host.call("work")
            traces, metrics = received("traces"), received("metrics")
        finally:
            receiver.kill()
    assert "tools/call work" in traces and result.meta["hookhost/audit_id"] in traces
    assert "mcp.server.operation.duration" in metrics and "hookhost.outcome" in metrics
