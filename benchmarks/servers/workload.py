"""The tools that every measured server offers."""

import os

LARGE = "A line of ordinary output, such as a log or a diff would have.\n" * 16_645  # 1 MiB


async def noop(text: str = "") -> str:
    """Do nothing."""
    return "ok"


async def large(text: str = "") -> str:
    """Return a megabyte."""
    return LARGE


async def read_file(path: str) -> str:
    """Do nothing, with a path for the guards to judge."""
    return "ok"


def tools():
    """(name, function, read-only) for each tool. BENCH_TOOLS adds more."""
    more = [(f"noop_{n}", noop, True) for n in range(int(os.environ.get("BENCH_TOOLS", 4)) - 4)]
    own = [("noop", noop, True), ("write", noop, False), ("large", large, True)]
    return [*own, ("read_file", read_file, True), *more]
