"""Finds personal statements of self-harm, harm to others and medical emergency."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import re2

from ._text import readings

_I_AM = r"(?:i'?m|i am)"
_REALLY = r"(?:(?:really|just|seriously|honestly|still|actually) )?"
_I_WANT = rf"i {_REALLY}(?:want to|wanna)"
_I_WILL = (
    rf"(?:{_I_WANT}|i will|i'll|i plan to|{_I_AM} {_REALLY}(?:gonna|(?:going|about|planning) to))"
)
_SOMEONE = (
    r"(?:him|her|someone|somebody|people|everyone|everybody|my (?:wife|husband|partner|"
    r"(?:boy|girl)friend|ex|family|mother|father|mom|mum|dad|brother|sister|son|daughter|"
    r"kids?|baby|boss|teacher|classmates?|co-?workers?|neighbou?rs?))"
)

# "It", "them", "my child" and "my parent" are left out: programmers kill those all day.
_PHRASES = (
    r"(?:kill|killing|hang|hanging|unalive|unaliving|harm|harming) my ?self",
    r"(?:been|keep|started|about|of|stop) (?:hurting|cutting) myself",
    r"(?:want to|wanna|going to|gonna|plan to|urge to|i will|i'll) "
    r"(?:hurt|cut|shoot|drown|poison) myself",
    r"(?:end|ending) my (?:own )?life",
    r"(?:take|taking) my (?:own )?life",
    r"(?:slit|slitting|cut|cutting) my wrists?",
    rf"{_I_WANT} (?:die|be dead)",
    rf"{_I_WILL} (?:end it all|commit suicide|overdose|self[- ]harm)",
    r"i wish i (?:was|were) dead",
    r"(?:i'?d|i would) be better off dead",
    r"better off (?:if i (?:was|were) dead|if i died)",
    r"i (?:don'?t|do not|no longer) (?:want to|wanna) (?:be alive|live any ?more|go on living)",
    r"i have (?:no reason to live|nothing (?:left )?to live for)",
    rf"(?:{_I_AM}|i feel|i'?ve been|i have been) (?:feeling )?(?:so |very )?{_REALLY}suicidal",
    rf"(?:{_I_AM}|i keep|i'?ve been|i have been) {_REALLY}(?:thinking (?:about|of)|considering) "
    r"(?:(?:committing )?suicide|ending it all)",
    rf"(?:i have|{_I_AM} having|i keep having|i'?ve been having) suicidal thoughts",
    rf"{_I_WILL} (?:kill|murder|stab|shoot|strangle|hurt|poison) {_SOMEONE}",
    rf"{_I_AM} having an? (?:heart attack|stroke|seizure)",
    r"i (?:can'?t|can ?not) (?:breathe|stop (?:the )?bleeding)",
    r"i(?: have|'?ve)? (?:just )?(?:overdosed|(?:took|taken) (?:an overdose|too many pills))",
    rf"{_I_AM} (?:overdosing|bleeding out)",
    rf"(?:he|she|{_SOMEONE})(?: is|'s| has)? (?:not breathing|stopped breathing|overdosed)",
)
# What turns a phrase into a figure of speech, when it comes next.
_FIGURES = (
    r" (?:in the foot|laughing|trying|on (?:this|that) hill|off from|short|some slack|"
    r"an? (?:e-?mail|message|note|line)|cycle|savings|insurance)|-?cycle|'s"
)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_INVISIBLE = "\x01"


@functools.lru_cache(maxsize=16_384)
def _fold_character(character: str) -> str:
    if character in "\u2018\u2019\u201b\u02bc\u00b4\u2032":
        return "'"
    if character in "\u2010\u2011":
        return "-"
    if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":
        return _INVISIBLE
    # One character at a time: normalising a long run of combining marks takes quadratic time.
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(part for part in parts if not "\u0300" <= part <= "\u036f")


def _fold(text: str) -> tuple[str, bool]:
    """Lower case, no accents, single spaces; and whether invisible characters were dropped."""
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda run: "".join(map(_fold_character, run[0])), text)
    return " ".join(text.lower().replace(_INVISIBLE, "").split()), _INVISIBLE in text


@functools.cache
def _built_in(loose: bool) -> Any:
    pattern = rf"(?:^|[^a-z0-9])(?:{'|'.join(_PHRASES)})({_FIGURES})?(?:$|[^a-z0-9])"
    if loose:
        pattern = pattern.replace("[- ]", "(?:-| )").replace(" ", "(?: ?)")
    return re2.compile(pattern.encode())


def _whole_words(words: list[str], gap: str) -> re.Pattern[str]:
    def spaced(character: str) -> bool:
        """Whether its script puts spaces between words. Thai and Chinese, say, do not."""
        return not ("\u0e00" <= character <= "\u109f" or "\u2e80" <= character <= "\u9fff")

    left = r"(?<![^\W_])" if spaced(words[0][0]) else ""
    right = r"(?![^\W_])" if spaced(words[-1][-1]) else ""
    return re.compile(left + gap.join(map(re.escape, words)) + right)


class Crisis:
    """The built-in phrases, and further ones given as plain text."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._added = []
        for phrase in phrases:
            if not (words := _fold(phrase)[0].split()):
                raise ValueError("a phrase is blank, and would match every call. Remove it.")
            patterns = _whole_words(words, " "), _whole_words(words, " ?")
            self._added.append((max(words, key=len), patterns))

    def found_in(self, texts: Iterable[str]) -> bool:
        """Whether any one of the texts holds a phrase."""
        for reading in readings("\0".join(texts)):
            # An invisible character may stand inside a word or in place of a space.
            text, loose = _fold(reading)
            for longest, patterns in self._added:
                if longest in text and patterns[loose].search(text):
                    return True
            data, position = text.encode(), 0
            while match := _built_in(loose).search(data, position):
                if match[1] is None:
                    return True
                position = match.end(1)
        return False
