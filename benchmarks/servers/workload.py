"""The tools that every measured server offers."""

import os

LARGE = "A line of ordinary output, such as a log or a diff would have.\n" * 16_645  # 1 MiB


async def noop(text: str = "") -> str:
    """Do nothing."""
    return "ok"


async def large(text: str = "") -> str:
    """Return a megabyte."""
    return LARGE


def tools():
    """(name, function, read-only) for each tool. BENCH_TOOLS adds more."""
    more = [(f"noop_{n}", noop, True) for n in range(int(os.environ.get("BENCH_TOOLS", 3)) - 3)]
    return [("noop", noop, True), ("write", noop, False), ("large", large, True), *more]
