"""RFC 8785 JSON, at the speed of orjson wherever the two agree."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import orjson

SMALL = 2**16
_MAX_DEPTH = 128
_MAX_EXACT = 2**53 - 1
_SLICE = 2**18
_RUN = 128
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRICT = (
    orjson.OPT_SORT_KEYS
    | orjson.OPT_STRICT_INTEGER
    | orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
)
# The two write whole floats and exponents differently. A match inside a string costs only time.
# Two patterns, since one that starts with a fixed byte is much quicker to search for.
_WHOLE_FLOAT, _EXPONENT = re.compile(rb"\.0[,\]}]"), re.compile(rb"e[-+\d]\d{0,3}[,\]}]")
# Keys sort by UTF-16 code unit there and by code point here, which differ only beyond U+FFFF.
_BEYOND_BMP = re.compile(rb"[\xf0-\xf4]")


def canonical(value: Any) -> bytes:
    """Encode a value. Raises ValueError for what is not JSON at all.

    RFC 8785 has no form for three things, which must not cost a call its record: an integer
    beyond 2**53 becomes a string, NaN and infinity null, and a lone surrogate U+FFFD.
    """
    return quickly(value) or slowly(value)


def quickly(value: Any) -> bytes | None:
    """The encoding of a small and plain value, else None."""
    try:
        data = orjson.dumps([value], option=_STRICT)
    except TypeError:
        return None
    if len(data) > SMALL or _WHOLE_FLOAT.search(data) or _EXPONENT.search(data):
        return None
    return data[1:-1] if data.isascii() or not _BEYOND_BMP.search(data) else None


def slowly(value: Any) -> bytes:
    """Encode anything, in steps short enough that a thread doing so lets the event loop run."""
    out = bytearray()
    _write(value, out.extend, _MAX_DEPTH)
    return bytes(out)


def _write(value: Any, put: Callable[[bytes], object], depth: int) -> None:
    if isinstance(value, str):
        put(b'"')
        for start in range(0, len(value), _SLICE):
            put(orjson.dumps(_without_surrogates(value[start : start + _SLICE]))[1:-1])
        put(b'"')
    elif value is None or isinstance(value, bool):
        put(b"null" if value is None else b"true" if value else b"false")
    elif isinstance(value, int):
        put((b"%d" if abs(value) <= _MAX_EXACT else b'"%d"') % value)
    elif isinstance(value, float):
        import rfc8785

        put(rfc8785.dumps(value) if math.isfinite(value) else b"null")
    elif depth == 1:
        raise ValueError(f"values are nested {_MAX_DEPTH} deep or more")
    elif isinstance(value, list | tuple):
        put(b"[")
        for start in range(0, len(value), _RUN):
            run = value[start : start + _RUN]
            # Tried only near the top, or each level of a deep value would be walked again.
            if depth > _MAX_DEPTH - 6 and (data := quickly(run)):
                put(b"," + data[1:-1] if start else data[1:-1])
                continue
            for number, item in enumerate(run, start):
                put(b"," if number else b"")
                _write(item, put, depth - 1)
        put(b"]")
    elif isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        members = {_without_surrogates(key): item for key, item in value.items()}
        put(b"{")
        for number, key in enumerate(sorted(members, key=lambda key: key.encode("utf-16-be"))):
            put(b"," if number else b"")
            _write(key, put, depth)
            put(b":")
            _write(members[key], put, depth - 1)
        put(b"}")
    else:
        raise ValueError(f"this {type(value).__name__} is not JSON")


def _without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
