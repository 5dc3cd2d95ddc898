"""Reads what the gateway sends. Whatever the gateway might read differently is refused."""

import json
from typing import Any

from hookhost import Result

MAX_BYTES = 16 * 2**20
EXEC = "mcp-exec"


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a key")
    return fields


def _parse(data: bytes | str) -> Any:
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig")
        return json.loads(text, object_pairs_hook=_unambiguous)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is not UTF-8 JSON ({error})") from None


def read_call(data: bytes) -> tuple[str, Any]:
    """The name and arguments of a call. Raises ValueError for anything else."""
    message = _parse(data)
    if not isinstance(message, dict) or ("Params" in message) == ("params" in message):
        raise ValueError("it is not an object with either Params or params")
    if message.get("method", "tools/call") != "tools/call":
        raise ValueError("its method is not tools/call")
    params = message.get("Params", message.get("params"))
    if not isinstance(params, dict) or not isinstance(name := params.get("name"), str) or not name:
        raise ValueError("it names no tool")
    return name, params.get("arguments")


def see_through(name: str, arguments: Any) -> tuple[str, Any]:
    """The call that `mcp-exec` would make. Any other, or an unclear one, comes back as it is."""
    # The gateway is written in Go, and would also read a key `Name`, and trim its value.
    if name != EXEC or not isinstance(arguments, dict) or arguments.keys() - {"name", "arguments"}:
        return name, arguments
    inner, given = arguments.get("name"), arguments.get("arguments")
    try:
        given = _parse(given or "{}") if isinstance(given, str) else given
    except ValueError:
        return name, arguments
    plain = isinstance(inner, str) and inner and inner == inner.strip()
    return (str(inner), given) if plain and isinstance(given, dict | None) else (name, arguments)


def read_result(data: bytes) -> Result | None:
    """A tool's result, or None for a protocol error. Raises ValueError for anything else."""
    if (message := _parse(data)) is None:
        return None
    if not isinstance(message, dict) or not message.keys() & {"content", "structuredContent"}:
        raise ValueError("it is not an object with content")
    return Result.from_json(message)
