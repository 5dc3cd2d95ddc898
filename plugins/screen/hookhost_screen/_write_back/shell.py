"""Finds which statements of a command line would write the marker, and to which files.

This is a rough reading. A statement that it does not understand may write any file that it names.
"""

import os
import re
from collections.abc import Iterator

import attrs

from .model import Write

_TOKEN = re.compile(
    r"""&&|\|\|?|[;\n]|\d?>&\d|&?\d?>[>|]?|<<<|<<-?"""
    r"""|(?:'[^']*+'?|"(?:[^"\\]|\\.)*+"?|\\.|[^\s'"\\;|&<>])++""",
    re.DOTALL,
)
_FILE_NAME = re.compile(r"[\w./~@+-]{1,1024}")
_MAX_WORDS, _MAX_SOURCES = 2000, 20
# These send their arguments, at most, to standard output or to a commit's message.
_HARMLESS = re.compile(
    r"(?:[ef]?grep|rg|ag|echo|printf|cat|tee|head|tail|sort|uniq|wc|cut|tr|jq|test|\[\[?|true"
    r"|git (?:grep|log|commit|diff|show|tag))(?: |$)|(?:sed|awk)(?!.* (?:-\w*i|--in-place))"
)


@attrs.define
class _Statement:
    """A pipeline, with the text of its here-documents."""

    text: str = ""
    programs: list[list[str]] = attrs.Factory(lambda: [[]])
    overwritten: list[str] = attrs.Factory(list)
    appended: list[str] = attrs.Factory(list)


def shell_writes(line: str, folder: str) -> Iterator[Write]:
    statements = _statements(line)
    moved_to = dict(move for each in statements if (move := _move(each.programs[0])))
    for statement in statements:
        words = statement.programs[0]
        if words[:1] == ["cd"] and len(words) == 2:
            folder = os.path.join(folder, os.path.expanduser(words[1]))
        elif move := _move(words):
            source, target = _inside(folder, list(move))
            yield Write("", (target, os.path.join(target, os.path.basename(source))), source=source)
        else:
            if words[:1] == ["cat"] and statement.overwritten:
                targets = _inside(folder, statement.overwritten)
                for source in _inside(folder, _operands(words)[:_MAX_SOURCES]):
                    yield Write("", targets, source=source)
            if "redacted" in statement.text:
                yield from _writes(statement, folder, moved_to)


def _writes(statement: _Statement, folder: str, moved_to: dict[str, str]) -> Iterator[Write]:
    overwritten, appended = statement.overwritten, statement.appended
    for words in statement.programs:
        if words[:1] == ["tee"]:
            (appended if {"-a", "--append"} & set(words) else overwritten).extend(_operands(words))
    overwritten += [moved_to[path] for path in overwritten + appended if path in moved_to]
    if not all(_HARMLESS.match(" ".join(words)) for words in statement.programs):
        named = [word for words in statement.programs for word in words[1:] if len(word) <= 1024]
        named = list(dict.fromkeys(named + _FILE_NAME.findall(statement.text)))[:_MAX_WORDS]
        yield Write(statement.text, _inside(folder, overwritten + named), guessed=True)
        return
    for paths, old in ((overwritten, None), (appended, "")):
        if files := [path for path in paths if not path.startswith("/dev/")]:
            yield Write(statement.text, _inside(folder, files), old)


def _inside(folder: str, paths: list[str]) -> tuple[str, ...]:
    return tuple(path if path[:1] == "~" else os.path.join(folder, path) for path in paths)


def _move(words: list[str]) -> tuple[str, str] | None:
    words = words[1:] if words[:1] == ["git"] else words
    files = _operands(words)
    if words[:1] == ["install"]:  # As in `install -m 644 a b`.
        files = files[-2:]
    copies = words[:1] in (["mv"], ["cp"], ["rsync"], ["install"])
    return (files[0], files[1]) if copies and len(files) == 2 else None


def _operands(words: list[str]) -> list[str]:
    return [word for word in words[1:] if not word.startswith("-")]


def _statements(line: str) -> list[_Statement]:
    statements, position, start, operator = [_Statement()], 0, 0, ""
    documents: list[tuple[_Statement, str]] = []
    while token := _TOKEN.search(line, position):
        current, text, position = statements[-1], token[0], token.end()
        if text in ("&&", "||", ";", "\n"):
            current.text += line[start : token.start()]
            while documents and text == "\n":
                owner, delimiter = documents.pop(0)
                end = re.compile(rf"^\t*{re.escape(delimiter)}\r?$|\Z", re.M).search(line, position)
                assert end is not None
                owner.text += "\n" + line[position : end.start()]
                position = end.end()
            statements.append(_Statement())
            start = position
        elif text == "|":
            current.programs.append([])
        elif re.fullmatch(r"\d?>&\d|&?\d?>[>|]?|<<[<-]?", text):
            operator = "" if ">&" in text else text
        else:
            word, words = re.sub(r"""['"]|\\(?=\W)""", "", text), current.programs[-1]
            if operator in ("<<", "<<-"):
                documents.append((current, word))
            elif ">" in operator:
                (current.appended if ">>" in operator else current.overwritten).append(word)
            elif words or word not in ("sudo", "if", "then", "else", "do", "!"):
                words.append(word)
            operator = ""
    statements[-1].text += line[start:]
    return statements
