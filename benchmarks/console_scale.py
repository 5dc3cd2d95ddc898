"""Times the console's screens and filters on a long log, and what they cost a call.

python benchmarks/console_scale.py FOLDER [RECORDS]      (by default 1000000)

FOLDER is a HOOKHOST_HOME. Real calls fill its store up to RECORDS, so a second run starts at once.
For PostgreSQL, set [host] store in its hookhost.toml. Prints Markdown tables.
"""

import asyncio
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx2

from hookhost import Caller, Denied, Host, Tool, hookimpl

TOOLS = ["read_file", "write_file", "git_log", "git_diff", "run_tests", "db_query", "fetch"]
CONFIG = """
[console]
readers = ["sre"]

[approval]
"""
SERVER = """
from hookhost import Host, Tool, create_server

async def nothing(arguments, call):
    return "ok"

host = Host.load(plugins=[Tool("noop", nothing, read_only=True)])
create_server(host).run("http", address="127.0.0.1:0", auth=False)
"""
FILTERS = [
    *("", "tool=git_*", "actor=agent-7", "outcome=refused", "since=30d", "path=src/m7.py"),
    *("tool=rare_tool", "actor=rare", "session=first", "outcome=unfinished", "would_refuse=1"),
    *("until=2020-01-01", "text=needle", "path=/srv/needle.txt", "destination=needle.example"),
]


class Guard:
    @hookimpl
    async def check_call(self, call):
        if call.arguments.get("count") == 0:
            raise Denied("Not this one.")


async def nothing(arguments, call):
    return "ok"


async def fill(records):
    """The first calls are the needles: their tool, actor, session and words never come again."""
    tools = [Tool(name, nothing, read_only=True) for name in (*TOOLS, "rare_tool")]
    async with Host.load(plugins=[Guard, *tools]) as host:

        def size():
            return host.store.read(
                lambda t: sum(n for (n,) in t.query("SELECT size FROM audit_head"))
            )

        if not await size():
            rare = {"path": "/srv/needle.txt", "url": "https://needle.example/"}
            for _ in range(20):
                await host.call("rare_tool", rare, caller=Caller(actor="rare", session="first"))
        while (done := await size()) < records:
            calls = []
            for _ in range(250):
                agent = random.randrange(40)
                who = Caller(actor=f"agent-{agent}", session=f"work-{agent}-{done // 20_000}")
                given = {"path": f"src/m{random.randrange(999)}.py", "count": random.randrange(50)}
                calls.append(host.call(random.choice(TOOLS), given, caller=who))
            await asyncio.gather(*calls)
        return done


class Page:
    """Asks as the page does, and keeps the time of each request."""

    def __init__(self, http):
        self.http, self.times = http, []

    async def get(self, path):
        started = time.perf_counter()
        response = (await self.http.get(f"/console/api/{path}")).raise_for_status()
        self.times.append(time.perf_counter() - started)
        return response.json() if "json" in response.headers["content-type"] else response.text

    async def search(self, filters):
        page = await self.get(f"calls?{filters}")
        found = page["calls"]
        while len(found) < 50 and page["before"] is not None:
            page = await self.get(f"calls?{filters}&before={page['before']}")
            found += page["calls"]
        return found

    async def count(self, filters):
        while (await self.get(f"charts?{filters}"))["counting"]:
            pass

    async def verify(self):
        while (verdict := await self.get("verdict"))["state"] == "checking":
            await asyncio.sleep(0.4)
        assert verdict["state"] == "verified", verdict

    async def row(self, name, work):
        self.times, started = [], time.perf_counter()
        await work
        seconds, slowest = time.perf_counter() - started, max(self.times) * 1e3
        print(f"| {name} | {seconds:.2f} | {len(self.times)} | {slowest:,.0f} |", flush=True)


async def time_calls(http):
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    params = {"name": "noop", "_meta": {f"io.modelcontextprotocol/{k}": v for k, v in meta.items()}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "noop"}
    headers["Accept"] = "application/json, text/event-stream"
    times = []
    for _ in range(100):
        started = time.perf_counter()
        (await http.post("/mcp", json=body, headers=headers)).raise_for_status()
        times.append((time.perf_counter() - started) * 1e3)
        await asyncio.sleep(0.005)
    return times


async def compare(http, name, work):
    """With and without the console's work in turns, so that both meet the same noise."""
    alone, beside = [], []
    for _ in range(4):
        alone += await time_calls(http)
        load = asyncio.create_task(work())
        beside += await time_calls(http)
        load.cancel()
        await asyncio.sleep(0.3)
    show(name, alone, beside)


def show(name, *samples):
    cells = (f"{statistics.median(times):.1f} / {sorted(times)[-4]:.1f}" for times in samples)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


async def measure(http):
    page = Page(http)

    async def for_ever(work):
        while True:
            await work()

    print("| screen or filter | seconds to the end | requests | slowest request, ms |")
    print("|---|---|---|---|")
    oldest = (await page.get("calls?before=30"))["calls"][0]["id"]
    for path in ("state", "approvals", f"calls/{oldest}", f"calls/{oldest}/receipt"):
        await page.row(path.replace(oldest, "ID"), page.get(path))
    for filters in FILTERS:
        await page.row(f"list {filters}", page.search(filters))
    for filters in ("", "actor=agent-7", "session=first&summary=1"):
        await page.row(f"charts {filters}", page.count(filters))
    await page.row("verify every record", page.verify())
    print("\n| a call over HTTP, median / 99%, ms | alone | beside it |\n|---|---|---|")
    await compare(http, "endless searches", lambda: for_ever(lambda: page.search("text=needle")))
    await compare(http, "charts of the whole log", lambda: page.count("most=1000000000"))
    alone = [each for _ in range(4) for each in await time_calls(http)]
    await http.post("/console/api/verdict")
    show("the verifier", alone, [each for _ in range(4) for each in await time_calls(http)])


async def main(folder, records):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "hookhost.toml").exists():
        (folder / "hookhost.toml").write_text(CONFIG, encoding="utf-8")
    print(f"{await fill(records):,} records\n")
    create = f"-m hookhost token create reader-{os.getpid()} --console --group sre".split()
    token = subprocess.check_output([sys.executable, *create], text=True).strip()
    with subprocess.Popen([sys.executable, "-c", SERVER], stderr=subprocess.PIPE) as server:
        try:
            url = next(line for line in server.stderr if b"/mcp" in line).decode().split()[-1]
            async with httpx2.AsyncClient(
                base_url=url.removesuffix("/mcp"),
                headers={"Authorization": f"Bearer {token}"},
                timeout=60,
                trust_env=False,
            ) as http:
                await measure(http)
        finally:
            server.terminate()


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not all(map(str.isdigit, sys.argv[2:])):
        sys.exit(__doc__)
    for name in [name for name in os.environ if name.startswith("HOOKHOST_")]:
        del os.environ[name]
    os.environ["HOOKHOST_HOME"] = str(home := Path(sys.argv[1]).resolve())
    asyncio.run(main(home, int(sys.argv[2]) if sys.argv[2:] else 1_000_000))
