"""Times the context tools on a small and a large store, and prints a Markdown table.

    python benchmarks/context_scale.py [--sizes 10000 100000] [--rounds 300]

Run it where hookhost is installed. Every fact is stored by a real `ingest`, 100 to a subject, and
every call passes all the hooks. The stores take turns, so that drift touches all alike.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from hookhost import Host
from hookhost_context import ConsentGrant

FACTS_PER_SUBJECT = 100
FEW = 10
WORDS = [f"w{n}" for n in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
chance = random.Random(0)


def ingest(subjects):
    return "ingest", {
        "data": {"note": " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=15))},
        "provenance": {"source_id": "benchmark"},
        "purpose": "all-subjects",
        "subject_id": f"s{chance.randrange(subjects)}",
    }


def query(subjects):
    return "query", {"purpose": "all-subjects", "subject_ids": [f"s{chance.randrange(subjects)}"]}


def navigate(purpose):
    def make(subjects):
        words = [chance.choice(WORDS[low : low * 10]) for low in (1, 10, 100)]
        return "navigate", {"purpose": purpose, "query": " ".join(words)}

    return make


async def timed(host, call):
    started = time.perf_counter()
    result = await host.call(*call)
    if result.is_error:
        raise SystemExit(result.text)
    return time.perf_counter() - started


async def fill(host, size):
    subjects = size // FACTS_PER_SUBJECT
    for purpose, count in [("all-subjects", subjects), ("few-subjects", FEW)]:
        for n in range(count):
            grant = ConsentGrant(
                grant_id=f"{purpose}-{n}",
                subject_id=f"s{n}",
                grantee_id=host.actor,
                operations=["ingest", "query"],
                purpose=purpose,
                expires_at="2999-01-01",
            )
            host.plugins["context"].add_consent_grant(grant)
    for _ in range(subjects):
        await asyncio.gather(*(timed(host, ingest(subjects)) for _ in range(FACTS_PER_SUBJECT)))


async def main(sizes, rounds, folder):
    cases = {
        "`ingest`": (ingest, rounds),
        "`query`, one subject, a page of 50": (query, rounds),
        f"`navigate`, consent for {FEW} subjects": (navigate("few-subjects"), rounds),
        "`navigate`, consent for every subject": (navigate("all-subjects"), max(3, rounds // 20)),
    }
    async with contextlib.AsyncExitStack() as stack:
        hosts = {}
        for size in sizes:
            config = {"host": {"store": str(folder / f"{size}.db")}, "context": {}}
            hosts[size] = await stack.enter_async_context(Host.load(config))
            await fill(hosts[size], size)
        print(f"| median ms | {' | '.join(f'{size:,} facts' for size in sizes)} | last / first |")
        print("|---" * (len(sizes) + 2) + "|")
        for name, (make, count) in cases.items():
            times = {size: [] for size in sizes}
            for _, size in itertools.product(range(count), sizes):
                times[size].append(await timed(hosts[size], make(size // FACTS_PER_SUBJECT)))
            medians = [statistics.median(times[size]) * 1e3 for size in sizes]
            cells = " | ".join(f"{median:.2f}" for median in medians)
            print(f"| {name} | {cells} | {medians[-1] / medians[0]:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=300)
    options = parser.parse_args()
    if min(options.sizes) < FEW * FACTS_PER_SUBJECT or options.rounds < 1:
        parser.error(f"sizes start at {FEW * FACTS_PER_SUBJECT}, and rounds at 1")
    with tempfile.TemporaryDirectory() as home:
        for name in ("HOOKHOST_RECEIPT_DB", "HOOKHOST_DEV"):
            os.environ.pop(name, None)
        os.environ["HOOKHOST_HOME"] = home
        asyncio.run(main(sorted(set(options.sizes)), options.rounds, Path(home)))
