"""Whether a value mentions a text, however either of them is spelt."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from hookhost import HookhostError

_SHORTEST, _LONGEST, _MOST = 3, 1000, 100
_LAYERS = 5
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrtbf])|([\\/\"']))")
_MARKS = re.compile("[\u0300-\u036f\u00ad\u200b-\u200d]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_WORD = "[a-z0-9]"


class Sought:
    """Texts to look for as whole words, whatever their case, accents and escapes."""

    def __init__(self, texts: Sequence[str]) -> None:
        if not 1 <= len(texts) <= _MOST:
            raise HookhostError(f"Give 1 to {_MOST} texts to look for.")
        if not all(map(can_be_sought, texts)):
            raise HookhostError(
                f"A text to look for has {_SHORTEST} to {_LONGEST:,} bytes. A shorter one would "
                "match much that is about something else."
            )
        self._texts = [_folded(text) for text in texts]
        self._pattern = re.compile("|".join(map(_as_whole_words, self._texts)))

    def is_in(self, value: Any) -> bool:
        """Looks at every key, string and number of a JSON value."""
        for spelling in _decodings("\0".join(_texts(value))):
            folded = _folded(spelling)
            if any(text in folded for text in self._texts) and self._pattern.search(folded):
                return True
        return False


def can_be_sought(text: str) -> bool:
    return _SHORTEST <= len(_folded(text).encode(errors="replace")) <= _LONGEST


def _folded(text: str) -> str:
    if not text.isascii():
        text = _MARKS.sub("", unicodedata.normalize("NFKD", text))
    return " ".join(text.casefold().split())


def _as_whole_words(text: str) -> str:
    """So that `user-1` does not find `user-12`."""
    before = f"(?<!{_WORD})" if re.match(_WORD, text) else ""
    after = f"(?!{_WORD})" if re.match(_WORD, text[-1]) else ""
    return before + re.escape(text) + after


def _texts(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            waiting += value
        elif value is not None and not isinstance(value, bool):
            yield str(value)


def _decodings(text: str) -> Iterator[str]:
    """The text, and what each layer of JSON, URL, HTML or terminal escapes stands for."""
    for _ in range(_LAYERS):
        yield text
        if "+" in text:  # A query string's space.
            yield text.replace("+", " ")
        plain = _COLOUR.sub("", text)  # Each ends in a letter, which would join the next word.
        if "\\" in plain:
            plain = _ESCAPE.sub(_unescaped, plain)
            plain = plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if "&" in plain:
            plain = re.sub(r"&#?\w{1,8};", lambda found: html.unescape(found[0]), plain)
        if (plain := unquote(plain)) == text:
            return
        text = plain


def _unescaped(found: re.Match[str]) -> str:
    code = found[1] or found[2]
    return chr(int(code, 16)) if code else found[4] or " "
