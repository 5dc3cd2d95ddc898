"""Turns the SQL and values that both engines share into PostgreSQL's."""

import functools
import itertools
import re
import struct
from typing import Any

from psycopg.abc import Buffer
from psycopg.adapt import Loader

from .._model.errors import StoreError

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\?|\bBLOB\b""", re.DOTALL)
_NULL, _BYTEA, _INT8, _INT4, _TEXT, _FLOAT8 = 0, 17, 20, 23, 25, 701
Statement = tuple[bytes, tuple[int, ...]]


class Number(Loader):
    """SQLite gives plain numbers for sums and comparisons."""

    def load(self, data: Buffer) -> float:
        text = {b"t": b"1", b"f": b"0"}.get(bytes(data), bytes(data))
        return int(text) if text.lstrip(b"-").isdigit() else float(text)


def encode(value: Any) -> tuple[int, bytes]:
    if isinstance(value, str):
        return _TEXT, value.encode()
    if isinstance(value, int):  # Functions such as substr take only the narrow kind.
        kind, size = (_INT4, 4) if abs(value) < 2**31 else (_INT8, 8)
        return kind, value.to_bytes(size, signed=True)
    if isinstance(value, float):
        return _FLOAT8, struct.pack("!d", value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _BYTEA, bytes(value)
    if value is None:
        return _NULL, b""
    raise StoreError(f"The store cannot hold a value of type {type(value).__name__}.")


@functools.lru_cache(512)
def translate(sql: str, kinds: tuple[int, ...]) -> Statement:
    """Number the parameters. A null is written out, as `$1 IS NULL` would have no type."""
    numbers = itertools.count(1)
    marks = [f"${next(numbers)}" if kind else "NULL" for kind in kinds]
    if _TOKEN.findall(sql).count("?") != len(marks):
        raise StoreError(f"A statement was given {len(marks)} values, which is not one for each ?.")
    rest = iter(marks)
    text = _TOKEN.sub(lambda m: f" {next(rest)} " if m[0] == "?" else m[0], sql)
    return text.encode(), tuple(filter(None, kinds))


def with_bytea(sql: str) -> str:
    return _TOKEN.sub(lambda m: "BYTEA" if m[0] == "BLOB" else m[0], sql)
