"""Text that may be only partly known.

A value is a plain string, in which a few reserved characters stand for what is not known. So
values can be joined, cut and handed to another shell, and their gaps go with them.
"""

import glob
import re

UNKNOWN = "\ufdd0"
"""Any text at all."""
DOWNLOADED = "\ufdd1"
"""Any text, which came from another machine."""
MAYBE = "\ufdd2"
"""What follows is one possibility, and any other text is another."""
WORD = "\ufdd3"
"""A number, a date or the like: text with no slash, space or leading dot."""
STAR, ONE, BRACKET = "\ufdd4", "\ufdd5", "\ufdd6"
"""An unquoted `*`, `?` and `[`."""
FIRST_SELECTION = 0x100000
"""From here on, a character stands for the files that a search such as `find` has selected."""

SELECTION = re.compile("[\U00100000-\U0010ffff]")
RESERVED = re.compile("[\ufdd0-\ufdef\U00100000-\U0010ffff]")
_OPEN = re.compile(f"[{UNKNOWN}{DOWNLOADED}{MAYBE}]")
_WILD = re.compile(f"[{WORD}{STAR}{ONE}{BRACKET}]")
_TO_WILD = str.maketrans("*?[", STAR + ONE + BRACKET)
_FROM_WILD = {ord(STAR): "*", ord(ONE): "?", ord(BRACKET): "[", ord(MAYBE): ""}


def is_known(value: str) -> bool:
    return value.isascii() or not RESERVED.search(value)


def is_open(value: str) -> bool:
    """Whether it could be anything."""
    return _OPEN.search(value) is not None


def is_wild(value: str) -> bool:
    return _WILD.search(value) is not None


def unquoted(text: str) -> str:
    """With its glob characters in force."""
    return text.translate(_TO_WILD)


def as_glob(value: str) -> str:
    return glob.escape(value).translate(_FROM_WILD).replace(WORD, "*")


def shown(value: str) -> str:
    """As people and policies see it, with `?` for what is not known."""
    return value if value.isascii() else RESERVED.sub("?", value.translate(_FROM_WILD))


def opaque(*values: str) -> str:
    """Unknown text that was made from these values."""
    return DOWNLOADED if any(DOWNLOADED in value for value in values) else UNKNOWN
