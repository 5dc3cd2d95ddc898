"""One budget for real processes, and the slots of calls in flight."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys

import pytest

from hookhost import Tool
from hookhost.testing import make_host, stub_tool
from hookhost_ratelimit import RateLimit
from support import ERAS, PATIENCE, sdk_client

pytestmark = pytest.mark.slow

WORKER = """
import asyncio, json, sys
from hookhost import Host, Tool
from hookhost_ratelimit import RateLimit

async def work(arguments, call):
    if arguments:
        print("running", flush=True)
        await asyncio.Event().wait()

async def main():
    async with Host([RateLimit, Tool("work", work)], config=json.loads(sys.argv[1])) as host:
        print("ready", flush=True)
        for arguments in json.loads(input()):
            print((await host.call("work", arguments)).error_code, flush=True)

asyncio.run(main())
"""


@pytest.fixture
def worker():
    """Starts a host in another process. It makes the calls that it is sent."""
    with contextlib.ExitStack() as stack:

        def start(config):
            command = [sys.executable, "-c", WORKER, json.dumps(config)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start


def send(process, calls):
    print(json.dumps(calls), file=process.stdin, flush=True)


def hold_a_slot(process):
    send(process, [{"for": "ever"}])
    assert [process.stdout.readline() for _ in range(2)] == ["ready\n", "running\n"]
    return process


def settings(store, lease=3600, **rule):
    return {"host": {"store": store}, "ratelimit": {"rules": [rule], "lease": lease}}


async def until_it_passes(host):
    async with asyncio.timeout(PATIENCE):
        while code := (await host.call("work")).error_code:
            assert code == "rate_limited"
            await asyncio.sleep(0.05)


def test_eight_processes_on_a_new_store_pass_exactly_n_calls(worker, store_location):
    processes = [worker(settings(store_location, limit="100/hour")) for _ in range(8)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
    for process in processes:
        send(process, [{}] * 30)
    codes = [code for process in processes for code in process.stdout.read().split()]
    assert (codes.count("None"), codes.count("rate_limited")) == (100, 140)


async def test_slots_are_held_while_the_tool_runs_however_it_ends(store_location):
    running = asyncio.Queue()

    async def work(arguments, call):
        if arguments:
            running.put_nowait(ending := asyncio.get_running_loop().create_future())
            await ending

    config = settings(store_location, in_flight=3)
    async with make_host(RateLimit, Tool("work", work), config=config) as host:
        for _ in range(2):
            calls = [asyncio.create_task(host.call("work", {"wait": 1})) for _ in range(3)]
            endings = [await asyncio.wait_for(running.get(), PATIENCE) for _ in calls]
            refused = await host.call("work")
            assert "3 in flight" in refused.text
            assert refused.meta["hookhost/error"]["retry_after"] == 1
            endings[0].set_result(None)
            endings[1].set_exception(OSError("broken"))
            calls[2].cancel()
            await asyncio.wait(calls)


async def test_a_killed_process_loses_its_slots_before_their_lease_ends(worker, store_location):
    config = settings(store_location, in_flight=1)
    if "://" in store_location and sys.platform != "linux":
        pytest.skip("needs Linux to tell which holders are on this machine")
    holder = hold_a_slot(worker(config))
    async with make_host(RateLimit, stub_tool("work"), config=config) as host:
        assert (await host.call("work")).error_code == "rate_limited"
        holder.kill()
        if sys.platform != "linux":  # Only there can a zombie be told from a live process.
            holder.wait()
        await until_it_passes(host)


async def test_a_process_id_from_another_machine_means_nothing_here(worker, store_location):
    config = settings(store_location, in_flight=1)
    holder = hold_a_slot(worker(config))
    holder.kill()
    holder.wait()
    async with make_host(RateLimit, stub_tool("work"), config=config) as host:
        await host.store.write(lambda t: t.execute("UPDATE ratelimit_slots SET machine = 'far'"))
        assert (await host.call("work")).error_code == "rate_limited"


async def test_a_lease_is_renewed_until_its_holder_falls_silent(worker, store_location):
    def expiry(transaction):
        return transaction.query("SELECT MAX(expires) FROM ratelimit_slots")[0][0]

    config = settings(store_location, in_flight=1, lease=1)
    holder = hold_a_slot(worker(config))
    async with make_host(RateLimit, stub_tool("work"), config=config) as host:
        first = await host.store.read(expiry)
        async with asyncio.timeout(PATIENCE):
            while await host.store.read(expiry) == first:
                await asyncio.sleep(0.05)
        # Stopped from inside a write, so that it cannot be holding the store's lock.
        await host.store.write(lambda _: holder.send_signal(signal.SIGSTOP))
        await until_it_passes(host)


async def test_two_servers_share_one_budget_in_both_eras(config, install_plugin):
    install_plugin(
        "demo",
        """
        from hookhost import hookimpl
        from hookhost.testing import stub_tool

        @hookimpl
        def register_tools():
            return [stub_tool("work")]
        """,
    )
    config('[[ratelimit.rules]]\ntools = ["work"]\nlimit = "3/hour"')
    results = []
    for era in ERAS:
        async with sdk_client(era) as client:
            results += [await client.call_tool("work", {}) for _ in range(2)]
    assert [result.is_error for result in results] == [False, False, False, True]
    assert 0 < results[-1].meta["hookhost/error"]["retry_after"] <= 3600
