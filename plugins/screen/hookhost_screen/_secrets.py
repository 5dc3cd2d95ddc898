"""Finds secrets by their shape. RE2 does the matching, and never backtracks."""

import functools
import json
import time
from collections.abc import Iterable
from typing import Any

import re2

from ._text import escaped_offsets, readings

_MARK = b"[redacted]"
_PRIVATE_KEY = r"[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_BASE64 = r"[A-Za-z0-9+/=]"
# Most have no \b in front: a colour code or a percent escape may end in a letter.
_SHAPES = (
    r"gh[pousr]_[A-Za-z0-9]{20,}",
    r"github_pat_\w{22,}",
    r"gl(?:pat|rt|dt|ptt)-[\w-]{20,}(?:\.\w+\.\w+)?",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{35,}",
    r"(?:ya29\.|GOCSPX-)[\w.-]{20,}",
    r"(?:xox[abeprs]|xapp)-\d[\w-]{9,}",
    r"hooks\.slack\.com/services/[\w/]{20,}",
    r"sk-(?:ant-[a-z]+\d\d|proj|svcacct)-[\w-]{20,}",
    r"\bsk-(?:ant-[\w-]{20,}|(?:or-v1-)?[A-Za-z0-9]{20,}[\w-]*)",
    r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{16,}",
    r"(?:npm|hf)_[A-Za-z0-9]{34,}",
    r"pypi-AgE[\w-]{20,}",
    r"(?:dckr_pat_|hvs\.)[\w-]{24,}",
    r"SG\.[\w-]{20,}\.[\w-]{20,}",
    r"AGE-SECRET-KEY-1[A-Z0-9]{20,}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]*",
    # A key needs a body, so that code which only names the header stays. Its end may be cut off.
    rf"-----BEGIN{_PRIVATE_KEY}(?s:.*?){_BASE64}{{16}}(?s:.*?)-----END{_PRIVATE_KEY}",
    rf"-----BEGIN{_PRIVATE_KEY}(?:\s+[\w-]+: \S+)*(?:[^A-Za-z]+{_BASE64}{{16,}})+",
    r"""://[^\s/:"<>\[]*:(?P<secret>[^\s/"<>]+)@""",
    r"""(?i:authorization["']?[:=] ?["']?(?:bearer|basic|token) )(?P<secret>[\w.~+/=-]{8,})""",
    r"""(?i:secret_?access_?key)["']? ?[:=] ?["']?(?P<secret>[A-Za-z0-9+/]{40})""",
)

# One search is linear, but a pattern such as `a.*b|a` reads to the end for each match. So after
# the first matches there is a budget of processor time, in proportion to the text.
_FREE_MATCHES = 256
_SECONDS, _SECONDS_PER_BYTE = 0.25, 3e-6

_as_json = json.JSONEncoder(ensure_ascii=False).encode


class _Pattern:
    def __init__(self, source: str) -> None:
        options = re2.Options()
        options.log_errors = False
        self.regex: Any = re2.compile(b"(?m)" + source.encode(), options)
        self._groups = [
            n for name, n in self.regex.groupindex.items() if name.startswith(b"secret")
        ]

    def spans(self, data: bytes) -> Iterable[tuple[int, int]]:
        deadline = 0.0
        for count, match in enumerate(self.regex.finditer(data)):
            parts = [span for span in map(match.span, self._groups) if span[0] >= 0]
            yield from parts or [match.span()]
            if count == _FREE_MATCHES:
                deadline = time.thread_time() + _SECONDS + _SECONDS_PER_BYTE * len(data)
            elif deadline and time.thread_time() > deadline:
                yield match.end(), len(data)
                return


def _compile(source: str) -> _Pattern:
    try:
        pattern = _Pattern(source)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(
            f"the pattern {source!r} is not valid ({cause}). Use RE2 syntax, which has no "
            "lookaround or backreferences."
        ) from None
    if pattern.regex.search(b""):
        raise ValueError(f"the pattern {source!r} matches empty text. Use + in place of *.")
    return pattern


@functools.cache
def _built_in() -> _Pattern:
    return _Pattern("|".join(s.replace("<secret>", f"<secret{n}>") for n, s in enumerate(_SHAPES)))


class Secrets:
    """The built-in shapes, and further ones given as RE2 patterns."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._added = [_compile(source) for source in patterns]
        self._anchored = any(sign in p for p in patterns for sign in (r"\A", r"\z", "-m"))

    def may_be_in(self, texts: list[str]) -> bool:
        """One search over all the texts together, which spares the usual value one for each."""
        if self._anchored:  # Such a pattern could tell the joined text from its parts.
            return True
        for reading in readings("\n".join(texts)):
            data = reading.encode()
            for pattern in (_built_in(), *self._added):
                if pattern.regex.search(data):
                    return True
        return False

    def remove(self, text: str) -> str:
        """The text with a mark in place of each secret."""
        data, *unescaped = [reading.encode() for reading in readings(text)]
        spans = self._spans(data)
        if unescaped and (hidden := self._spans(unescaped[0])):
            locate = escaped_offsets(text)
            spans += [(locate(start), locate(end)) for start, end in hidden]
        pieces: list[bytes] = []
        done = 0
        for start, end in sorted(spans):
            if start > done or not pieces:
                pieces += [data[done:start], _MARK]
            done = max(done, end)
        return b"".join([*pieces, data[done:]]).decode(errors="replace") if pieces else text

    def may_need_keys(self, value: Any, texts: list[str]) -> bool:
        """Whether a secret may show only beside its key, as in `{"Authorization": "Bearer x"}`."""
        if not self._added:
            words = "".join(texts).lower()
            if "authorization" not in words and "secret" not in words:
                return False
        return isinstance(value, dict | list) and self.may_be_in([_as_json(value)])

    def remove_by_keys(self, value: Any) -> Any:
        """Redact each member as its JSON text would be, so that the two copies agree."""
        if isinstance(value, list):
            return [self.remove_by_keys(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {key: self._member(key, item) for key, item in value.items()}

    def _member(self, key: str, item: Any) -> Any:
        if type(item) not in (str, int):
            return self.remove_by_keys(item)
        text = _as_json({key: item})
        if (clean := self.remove(text)) == text:
            return item
        try:
            return json.loads(clean)[key]
        except (ValueError, LookupError, TypeError):  # The match took some of the syntax too.
            return _MARK.decode()

    def _spans(self, data: bytes) -> list[tuple[int, int]]:
        patterns = (_built_in(), *self._added)
        return [span for pattern in patterns for span in pattern.spans(data) if span[0] < span[1]]
