"""The words, assignments and redirections of a simple command."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from tree_sitter import Node as Tree

from . import _quoting
from ._here_documents import MARKS, PLACEHOLDER
from ._syntax import Assignment, Command, Redirection, Unparsable, Word

_HOLDERS = frozenset({"command", "declaration_command", "unset_command", "variable_assignments"})
_REDIRECTS = frozenset({"file_redirect"})
KINDS = _HOLDERS | _REDIRECTS | {"variable_assignment"}
DECLARATIONS = frozenset({"export", "declare", "typeset", "local", "readonly"})
_OPENERS = frozenset({"{", "(", "!", "[[", "if", "for", "while", "until", "case"})
_KEYWORDS = _OPENERS | {"}", "then", "else", "elif", "fi", "do", "done", "esac", "coproc"}
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^](`]*\])?(\+?)=", re.ASCII)
_GAP = re.compile(rb"(?:[ \t]|\\\n)*+")
MISREAD = ("[", "==", "=~")
"""To a shell these are plain words. tree-sitter reads what follows them by other rules."""
Edit = tuple[int, int, bytes]


def quoting(tree: Tree) -> Edit:
    return tree.start_byte, tree.end_byte, f"'{tree.type}'".encode()


class Parser(_quoting.Parser, Protocol):
    def document(self, placeholder: str) -> Word: ...


class _Token(NamedTuple):
    kind: str
    """`word`, `descriptor` or `operator`."""
    start: int
    end: int
    tree: Tree


def _pieces(trees: Iterable[Tree], in_redirect: bool = False) -> Iterator[tuple[str, Tree]]:
    for tree in trees:
        kind = tree.type
        if kind in _HOLDERS or kind in _REDIRECTS:
            yield from _pieces(tree.children, kind in _REDIRECTS)
        elif kind == "file_descriptor":
            yield "descriptor", tree
        elif kind in ("heredoc_redirect", "herestring_redirect"):  # Valid ones were replaced.
            raise Unparsable
        elif kind != "comment" and tree.end_byte > tree.start_byte:
            yield "operator" if in_redirect and kind[0] in "<>&" else "word", tree


def _tokens(trees: Iterable[Tree], source: bytes, edits: list[Edit] | None) -> list[_Token]:
    """Corrects the places at which tree-sitter splits a word, or runs on into the next line."""
    tokens: list[_Token] = []
    for kind, tree in _pieces(trees):
        start, end = tree.start_byte, tree.end_byte
        while start < end and source[start] in b" \t\n":
            start += 1
        if edits is not None and tree.type in MISREAD:
            edits.append(quoting(tree))
        if tokens:
            last = tokens[-1]
            while start - 2 >= last.end and source[start - 2 : start] in (b"\\ ", b"\\\t"):
                start -= 2
            gap = source[last.end : start]
            if kind == last.kind == "word" and not gap.replace(b"\\\n", b""):
                tokens[-1] = last._replace(end=end)
                continue
            if kind == "operator" and not gap and source[last.start : last.end].isdigit():
                is_target = len(tokens) > 1 and tokens[-2].kind == "operator"
                tokens[-1] = last if is_target else last._replace(kind="descriptor")
            if edits is not None and not _GAP.fullmatch(gap):
                if b"\n" not in gap.replace(b"\\\n", b"") or last.kind != "word":
                    raise Unparsable
                edits.append((last.end, last.end, b";"))
        if source[start : start + 1] == b"#":  # A shell takes it for a comment.
            raise Unparsable
        tokens.append(_Token(kind, start, end, tree))
    return tokens


def words(trees: Iterable[Tree], source: bytes, parser: Parser) -> tuple[Word, ...]:
    texts = (source[token.start : token.end].decode() for token in _tokens(trees, source, None))
    return tuple(_quoting.word(text, parser) for text in texts)


def command(trees: list[Tree], source: bytes, parser: Parser, edits: list[Edit]) -> Command:
    tokens = _tokens(trees, source, edits)
    texts = [source[token.start : token.end].decode() for token in tokens]
    if texts[:1] == ["time"]:  # tree-sitter takes it for a program, even before a `{`.
        timed = 2 if texts[1:2] == ["-p"] else 1
        if texts[timed:] and (texts[timed] in _OPENERS or texts[timed][0] == "("):
            edits.append((tokens[0].start, tokens[timed].start, b""))
    if edits:
        return Command((), (), ())
    if texts and texts[0] in _KEYWORDS:
        raise Unparsable
    assignments, arguments, redirections = [], list[Word](), []
    descriptor = operator = program = ""
    for token, text in zip(tokens, texts, strict=True):
        if token.kind == "descriptor":
            descriptor = text
        elif text in (">&-", "<&-"):
            descriptor = ""
        elif token.kind == "operator":
            operator = text
        elif operator and text.startswith(PLACEHOLDER):
            redirections.append(Redirection(descriptor, "<<<", parser.document(text)))
            descriptor = operator = ""
        elif operator:
            if text[0] in MARKS:
                operator, text = MARKS[text[0]], text[1:]
            redirections.append(Redirection(descriptor, operator, _quoting.word(text, parser)))
            descriptor = operator = ""
        elif (not program or program in DECLARATIONS) and (match := _ASSIGNMENT.match(text)):
            assignments.append(_assignment(match, token.tree, source, parser))
        else:
            program = program or text
            arguments.append(_quoting.word(text, parser))
    return Command(tuple(assignments), tuple(arguments), tuple(redirections))


def _assignment(match: re.Match[str], tree: Tree, source: bytes, parser: Parser) -> Assignment:
    name, index, plus = match.groups()
    value = tree.child_by_field_name("value")
    if value and value.type == "array":
        return Assignment(name, words(value.children[1:-1], source, parser), True, bool(plus))
    text = match.string[match.end() :]
    return Assignment(name + (index or ""), (_quoting.word(text, parser),), False, bool(plus))
