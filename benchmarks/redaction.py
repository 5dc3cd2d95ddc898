"""Both sides of redaction: real text that it changes, and made-up secrets that it leaves.

    python benchmarks/redaction.py [--corpus held-out] [--quick]

Every change is listed. A changed file counts as a mistake unless redaction_labels.txt says that
all its changes are credentials. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import collections
import hashlib
import itertools
import json
import sys
import time
from pathlib import Path

import platformdirs
from redaction_corpus import CORPORA, fetch, texts
from redaction_secrets import NAMED, TOKENS, cases

from hookhost import Tool
from hookhost.testing import make_host
from hookhost_screen import Screen

LABELS = Path(__file__).with_name("redaction_labels.txt")
MARK = "[redacted]"


def changes(text: str, clean: str):
    """Each change: its line's number, the text just before it, and what was removed."""
    kept = clean.split(MARK)
    position = len(kept[0])
    for before, after in itertools.pairwise(kept):
        end = text.find(after, position + 1) if after else len(text)
        if end < 0 or not text.startswith(kept[0]):  # JSON that was written anew.
            yield 0, before[-50:], "?"
        elif text[position:end] != MARK:
            lead = before.rpartition("\n")[2][-50:].lstrip()
            yield text.count("\n", 0, position) + 1, lead, text[position:end]
        position = end + len(after)


async def measure_real_text(through, packages: list[str], cache: Path) -> bool:
    labelled = {line.split()[0] for line in LABELS.read_text().splitlines() if line[:1].isalnum()}
    files = size = changed = mistakes = 0
    seconds = 0.0
    for package in packages:
        for name, text in texts(fetch(package, cache)):
            started = time.process_time()
            clean = (await through(text)).text
            seconds += time.process_time() - started
            files, size = files + 1, size + len(text.encode())
            if clean != text:
                # A label is for these very changes, so it lapses if a new one joins them.
                digest = hashlib.sha256(clean.encode()).hexdigest()[:12]
                changed, mistakes = changed + 1, mistakes + (digest not in labelled)
                print(digest, name, "(credential)" if digest in labelled else "(MISTAKE)")
                for number, lead, removed in changes(text, clean):
                    print(f"    {number}: {lead!a} {removed[:60]!a}")
    print(f"\n{files:,} files, {size / 1e6:.0f} MB, {size / 1e6 / seconds:.0f} MB a second of CPU.")
    rate = 1000 * mistakes / files
    print(f"{changed} changed; {mistakes} of them by mistake ({rate:.2f} in 1,000 files).")
    return rate < 1


def is_gone(secret: str, shown: str) -> bool:
    """Neither its start, its end nor any eight characters in between are left."""
    pieces = [secret[n : n + 8] for n in range(len(secret) - 7)]
    edges = [secret[:2] + MARK, MARK + secret[-1], MARK + secret[-2:]]
    return MARK in shown and not any(piece in shown for piece in pieces + edges)


async def measure_secrets(through, rounds: int, seed: int) -> bool:
    tried, gone = collections.Counter(), collections.Counter()
    for kind, place, value, secret in cases(rounds, seed):
        result = await through(value)
        shown = result.text + json.dumps(result.structured_content)
        group = "token shapes" if kind in TOKENS else "known by name" if kind in NAMED else kind
        tried[group] += 1
        if is_gone(secret, shown):
            gone[group] += 1
        else:
            print(f"left: {kind} in {place}: {secret[:44]!a} in {result.text[-120:]!a}")
    for group, count in tried.items():
        print(f"{group}: {gone[group]:,} of {count:,} gone whole ({gone[group] / count:.2%})")
    return all(gone[group] >= 0.98 * count for group, count in tried.items())


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--corpus", choices=CORPORA, default="tuning")
    parser.add_argument(
        "--cache", type=Path, default=platformdirs.user_cache_path("hookhost-bench")
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quick", action="store_true", help="one package, and few secrets")
    options = parser.parse_args()
    waiting = []
    tool = Tool("read", lambda arguments, call: waiting.pop(), read_only=True)
    async with make_host(Screen, tool) as host:

        async def through(value):
            waiting.append(value)
            result = await host.call("read")
            assert not result.is_error, result.text
            return result

        packages = CORPORA[options.corpus].split()[: 1 if options.quick else None]
        few_changes = await measure_real_text(through, packages, options.cache)
        few_left = await measure_secrets(through, 1 if options.quick else 20, options.seed)
    return int(not (few_changes and few_left))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
