"""The server's process: odd descriptors, signals, and plugins that fork or hang."""

import json
import os
import signal
import socket
import subprocess

import pytest

from support import HOOKHOST, PATIENCE, Wire

PLUGIN = """
import asyncio, multiprocessing, threading, time
from hookhost import hookimpl, tool

print("noise")

@tool
async def quick() -> str:
    return "done"

@tool
def forks() -> str:
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    worker.start()
    time.sleep(0.2)
    worker.terminate()
    worker.join()
    return f"ended with {worker.exitcode}"

@tool(timeout=0.1)
async def stuck() -> None:
    await asyncio.to_thread(threading.Event().wait)

@hookimpl
def register_tools():
    return [quick, forks, stuck]
"""
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}


def line(number, method, **params):
    request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
    return json.dumps(request).encode() + b"\n"


def calls(count):
    return line(0, "initialize", **HELLO) + b"".join(
        line(n + 1, "tools/call", name="quick") for n in range(count)
    )


@pytest.fixture(autouse=True)
def plugin(install_plugin):
    install_plugin("demo", PLUGIN)


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        ("serve <in", 2),
        ("serve <in 2>&-", 2),
        ("serve <in >&-", 0),
        ("serve <&-", 0),
        ("call quick 2>&-", 1),
    ],
)
def test_files_and_closed_descriptors(tmp_path, words, lines):
    (tmp_path / "in").write_bytes(calls(1))
    command = ["sh", "-c", f'"$0" {words}', HOOKHOST]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout.count(b"\n")) == (0, lines)
    assert b"noise" not in done.stdout


def test_a_socket_that_is_reset_after_a_last_line_ends_the_server():
    ours, theirs = socket.socketpair()
    with theirs, ours:
        server = subprocess.Popen([HOOKHOST, "serve"], stdin=theirs, stdout=theirs)
        ours.sendall(calls(0))
        ours.recv(1)  # The rest of the reply stays unread, which makes closing a reset.
        server.send_signal(signal.SIGSTOP)
        os.waitpid(server.pid, os.WUNTRACED)
        ours.sendall(b"\n")
    server.send_signal(signal.SIGCONT)
    assert server.wait(PATIENCE) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_with_input_queued_is_a_clean_end(number):
    with Wire(era="modern") as wire:
        for _ in range(200):
            wire.start("tools/call", name="quick")
        wire.receive()
        wire.process.send_signal(number)
        assert wire.process.wait(PATIENCE) == 0


def test_a_tool_may_end_a_worker_that_it_forked():
    with Wire() as wire:
        assert wire.call("forks")["content"][0]["text"] == "ended with -15"
        assert not wire.call("quick")["isError"]


def test_a_stuck_thread_of_the_loop_does_not_keep_the_server_alive():
    wire = Wire()
    assert wire.call("stuck")["isError"]
    assert wire.close() == 0
