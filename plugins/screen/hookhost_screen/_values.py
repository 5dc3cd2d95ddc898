"""Tells a value that may be secret from a word, a placeholder or a reference to a variable."""

import re

_TEMPLATE = re.compile(
    r"""
      ^\$[({] | \$\{\w+[}:.\[] | \$\([\w-]{2,}[ )] | \{\{ | ^(?:\{%|<%)      # holds a field
    | \#\{\w+[}.\[] | %\(\w+\)s | \{[a-z_][a-z_.]*[}\[]
    | \[redacted\] | \[withheld | \*\*\* | \.\.\. | xxxx | XXXX            # is blanked out
    | ^(?: \$[A-Z_][A-Z0-9_]* | \$[a-z_]+\d? | \$\d | \$env:\w+ | %\w+%    # is a variable
         | \$[A-Za-z][a-z]+\d*(?:[A-Z][a-z]{2,})+ | [:@][a-z_]+ | @[A-Z][A-Z\d]*_\w+
         | %[sv] | __\w+__ | <.*> | \{.*\} | \[.*\] | [<{][A-Za-z][a-z_-]* | [xX*?]+ )$
    """,
    re.VERBOSE | re.ASCII,
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LONG_WORD = re.compile(r"[A-Za-z][a-z]{7}|(?:^|_)[A-Z]{8}")
_UNSPEAKABLE = re.compile(r"^[^aeiouy]+$|[^aeiouy]{5}|q[^ul]|[jvxz][^aeiouycpt]|^[a-f]+$")


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_FILL_ME_IN = word_set(
    """your yours here placeholder changeme changethis change replace replaceme insert enter todo
    tbd redacted removed hidden masked"""
)
_ABOUT_SECRETS = word_set(
    """password passwords passwd pass pwd passphrase secret secrets token key credentials auth test
    testing example sample dummy fake mock foo bar"""
)
_SHORT_WORDS = word_set("a an as at by db id if in is me my no of on or to")


def words_of(text: str) -> list[str]:
    """The parts of a name in any of the usual cases, such as `dbPassword` or `DB_PASSWORD`."""
    return [word.lower() for word in _WORD.findall(text)]


def is_wordy(text: str) -> bool:
    """Whether it is made of words, as a name or a phrase is and a random value is not."""
    parts = _WORD.findall(text := text[:256])
    spoken = [
        word
        for word in map(str.lower, parts)
        if word in _SHORT_WORDS or (len(word) > 2 and not _UNSPEAKABLE.search(word))
    ]
    letters = sum(map(len, spoken))
    size = sum(map(str.isalnum, text))
    compound = "_" in text or "-" in text or not text.islower()
    if compound and 2 * letters > size and _LONG_WORD.search(text) and letters >= 5 * len(spoken):
        return True  # A long word makes up for abbreviations beside it.
    # Random letters fall into short parts, of which many can be spoken by chance.
    long_enough = letters >= 4 * len(spoken) or len(spoken) <= text.count("_") + text.count("-") + 1
    return long_enough and letters >= 0.75 * size > 0


def mentions_secrets(text: str) -> bool:
    """Whether it has a word such as "password" or "test", as labels and fixtures do."""
    return not _ABOUT_SECRETS.isdisjoint(words_of(text[:256]))


def is_placeholder(text: str) -> bool:
    """Whether it stands for a value that is somewhere else, or is yet to be filled in."""
    if _TEMPLATE.search(text[:256]):
        return True
    return not _FILL_ME_IN.isdisjoint(words_of(text[:256])) and is_wordy(text)


def is_random(text: str) -> bool:
    """Whether it could have come from a generator of tokens."""
    if len(text) < 24 and text.isalpha() and text.isupper():
        return False
    return len(set(text)) > 5 and not is_wordy(text) and not is_placeholder(text)
