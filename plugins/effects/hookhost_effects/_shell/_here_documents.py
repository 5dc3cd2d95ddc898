"""Takes here-documents out of a command line before it is parsed.

tree-sitter ends one at any line that starts with its delimiter, and cannot parse two on a line,
or a `;` after one. So each becomes a redirection from a placeholder. The parser then confirms
that the placeholder is a redirection, and not part of a string or a comment. `<<<` and `<>`, on
which tree-sitter also fails, become a `<` with a mark before the word.
"""

import re
from collections.abc import Container
from typing import NamedTuple

from ._limits import Budget

PLACEHOLDER = "\ufdef"
MARKS = {"\ufdee": "<<<", "\ufded": "<>"}
_MARKED = {operator.encode(): f"<{mark}".encode() for mark, operator in MARKS.items()}
_QUOTED = rb"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+" """.strip()
_START = re.compile(
    rb"(?<!<)(?:<<(-?)[ \t]*+((?:%b|[^\s;&|()<>'\"\\])++)|(<<<|<>)[ \t]*+)" % _QUOTED
)
_REST_OF_LINE = re.compile(rb"(?:%b|[ \t]#[^\n]*+|[^\n])*+\n" % _QUOTED, re.DOTALL)


class Document(NamedTuple):
    ordinal: int
    """Which `<<` of the line this is."""
    offset: int
    """Where its placeholder is."""
    text: str
    expands: bool


def lift(
    source: bytes, first: int, rejected: Container[int], budget: Budget
) -> tuple[bytes, list[Document]]:
    """The source without its documents, and those. Placeholders are numbered from `first`."""
    documents: list[Document] = []
    at = ordinal = 0
    while start := _START.search(source, at):
        at, ordinal = start.start() + 2, ordinal + 1
        budget.step(1 + len(source) // 4096)
        if ordinal in rejected:
            continue
        if start[3]:
            documents.append(Document(ordinal, start.start() + 1, "", False))
            source = source[: start.start()] + _MARKED[start[3]] + source[start.end() :]
            continue
        if not (line := _REST_OF_LINE.match(source, start.end())):
            continue
        delimiter = re.sub(_QUOTED, lambda m: m[0][1:] if m[0][0] == 92 else m[0][1:-1], start[2])
        expands, tabs = delimiter == start[2], bool(start[1])
        if not (end := _end(source, line.end(), delimiter, expands, tabs)):
            continue
        text = source[line.end() : end.start()]
        text = re.sub(rb"(?m)^\t+", b"", text) if tabs else text
        placeholder = f"<{PLACEHOLDER}{first + len(documents)}".encode()
        documents.append(Document(ordinal, start.start() + 1, text.decode(), expands))
        source = source[: start.start()] + placeholder + line[0] + source[end.end() :]
    return source, documents


def _end(
    source: bytes, start: int, delimiter: bytes, expands: bool, tabs: bool
) -> re.Match[bytes] | None:
    if len(delimiter) > 256:
        return None
    # Where the text is expanded, a backslash joins two lines before they are compared.
    joint = rb"(?:\\\n)*+" if expands else b""
    line = joint.join([b"", *(re.escape(bytes([byte])) for byte in delimiter), b""])
    line = (rb"(?<![^\\]\\\n)" if expands else b"") + (rb"^\t*+" if tabs else b"^") + line
    alone = re.compile(line + rb"(?:\r?\n|\Z)", re.MULTILINE).search(source, start)
    return alone or re.compile(line + rb"(?=\))", re.MULTILINE).search(source, start)
