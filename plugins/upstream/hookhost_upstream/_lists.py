"""Reads all the pages of one of a server's lists."""

import asyncio
import contextlib
import json
from typing import Any

from ._client import Client
from ._stream import MAX_MESSAGE, Fault

MAX_ITEMS = 2000
MAX_PAGES = 1000
KEYS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


async def read_page(client: Client, method: str, cursor: str | None) -> tuple[list[Any], Any]:
    page = await client.request(method, {} if cursor is None else {"cursor": cursor})
    items, following = page.get(KEYS[method]), page.get("nextCursor")
    if not isinstance(items, list) or not isinstance(following, str | None):
        raise Fault(f"sent a malformed list of {KEYS[method]}")
    return items, following


async def read_list(
    client: Client, method: str, seconds: float, most: int = MAX_ITEMS
) -> tuple[list[Any], str]:
    """The items, unchecked, and why the list is incomplete if it is."""
    items: list[Any] = []
    cursors: list[str | None] = [None]
    size = 0
    try:
        async with asyncio.timeout(seconds):
            while True:
                page, cursor = await read_page(client, method, cursors[-1])
                # "" is a cursor like any other, but some servers write it for "no more".
                if cursors[-1] == "" and _names(page[:1]) == _names(items[:1]):
                    return items, ""
                items += page
                size += len(json.dumps(page))
                more = cursor in cursors or len(cursors) >= MAX_PAGES or size > MAX_MESSAGE
                if len(items) > most or (cursor and more):
                    raise Fault(f"sent a list of {KEYS[method]} that is too long or has no end")
                if cursor is None or more:
                    return items, ""
                cursors.append(cursor)
    except (Fault, TimeoutError) as error:
        if client.stream.ended or not items:
            raise
        if cursors[-1] == "" and getattr(error, "error", None):
            return items, ""
        return items[:most], str(error) or f"took too long over its list of {KEYS[method]}"


def _names(items: list[Any]) -> list[Any]:
    return [item.get("name") for item in items if isinstance(item, dict)]


async def has_any(client: Client, kind: str) -> bool:
    """Many frameworks declare resources and prompts for a server that has none."""
    with contextlib.suppress(Fault, TimeoutError):
        async with asyncio.timeout(1):
            methods = [method for method in KEYS if method.startswith(kind)]
            return any([(await read_page(client, method, None))[0] for method in methods])
    return True
