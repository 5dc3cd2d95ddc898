"""What can be seen of code in another language, such as that of `python -c`.

It is not parsed. Its string literals are judged by their looks, and by the calls around them.
"""

import os
import re
import shlex
from typing import TYPE_CHECKING

from ._files import URL
from ._ledger import absolute
from ._state import State, Streams
from ._values import DOWNLOADED, MAYBE, UNKNOWN

if TYPE_CHECKING:
    from ._interpreter import Interpreter

_LITERAL = re.compile(
    r"""('''|\"\"\")(?:.*?\1|.*)|(["'`])((?:(?!\2)[^\\\n]|\\.)*+)\2?|(?<!\S)#[^\n]*""", re.DOTALL
)
_OPEN_CALLS = re.compile(r"(?:[\w.:]++ ?[(\[]\s*+\[?(?:[\w.]++(?:\(\))?\s*+[,+/]\s*+)?)++[rbf]?$")
_RUNS = re.compile(r"\b(system|popen|exec(File)?Sync|shell_exec|spawn(Sync)?|subprocess\.\w+) ?\(")
_REMOVES_ALL = re.compile(r"\b(rmtree|rm_rf|rm_r|remove_tree|rimraf|rm(dir)?(Sync)?) ?\(")
_REMOVES = re.compile(r"\b(os\.remove|unlink(Sync)?|File\.delete) ?\(")
_WRITES = re.compile(r"\b((write|append)File(Sync)?|file_put_contents|File\.write) ?\($|> *$")
_THEN_WRITES = re.compile(r"""\)*(, *(mode=)?["'][wax]|\.write_(text|bytes)\()""")
_READS = re.compile(r"\b(open|read(File(Sync)?)?|Path|file_get_contents) ?\(")
_EVALUATES = re.compile(r"(?<![\w.])(exec|eval) ?\(|new Function\(")
_FETCHES = re.compile(r"\b(urlopen|urlretrieve|requests|httpx|fetch|https?\.get|socket|Socket)\b")
_DECODES = re.compile(r"b64decode|base64|fromhex|atob|stdin")
_HANDS_OUT_A_SHELL = re.compile(r"\b(dup2|pty\.spawn)\b|/bin/(ba)?sh")
_DESTROYS = re.compile(
    r"(?:^|;)[ \t]*+(?:drop\s++(?:table|database|schema|keyspace|owned)|truncate\s"
    r"""|flush(?:all|db)\b|delete\s++from\s++[\w."`]++\s*+(?:;|\Z))"""
    r"|\.(?:drop|dropDatabase)\(|\.(?:deleteMany|remove)\(\s*+(?:\{\s*+\})?\)",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_LITERAL = 1024


def destroys_data(query: str) -> bool:
    return _DESTROYS.search(query) is not None


def note(shell: "Interpreter", code: str, state: State, fed: str) -> None:
    """`fed` is the program's standard input."""
    ledger, bare = shell.ledger, _LITERAL.sub('""', code)
    evaluates, fetches = _EVALUATES.search(bare), _FETCHES.search(bare)
    whole = code.strip(f"{MAYBE}\n")
    takes_orders = "socket" in bare.lower() and _HANDS_OUT_A_SHELL.search(code)
    if (evaluates and (fetches or DOWNLOADED in fed)) or whole == DOWNLOADED or takes_orders:
        ledger.unknown([], downloaded=True)
    elif (evaluates and _DECODES.search(code)) or whole == UNKNOWN:
        ledger.unknown([])
    for found in _LITERAL.finditer(code):
        text = found[3]
        if not text or len(text) > _MAX_LITERAL or "\0" in text:
            continue
        shell.budget.step()
        before = code[max(found.start() - 80, 0) : found.start()].rpartition("\n")[2]
        after = code[found.end() : found.end() + _MAX_LITERAL].partition("\n")[0]
        calls = "".join(_OPEN_CALLS.findall(before)[-1:])
        if _RUNS.search(calls):
            words = [each[3] or "" for each in _LITERAL.finditer(after.partition("]")[0])]
            listed = calls.endswith("[") or after.lstrip(", ").startswith("[")
            shell.script(shlex.join([text, *words]) if listed else text, state, Streams([]))
        elif URL.match(text):
            if fetches:
                ledger.send(text, fetches=True)
        else:
            _path(shell, text, calls or before, after, state)


def _path(shell: "Interpreter", text: str, before: str, after: str, state: State) -> None:
    if text[0] == "~" or re.search(r"home(dir)?\(\)|HOME", before):
        text = f"{state.value('HOME')}/{text.lstrip('~/')}"
    path = absolute(text, state.cwd)
    if _REMOVES_ALL.search(before):
        shell.ledger.path("delete", path, recursive=True, as_folder=True)
    elif _REMOVES.search(before):
        shell.ledger.path("delete", path)
    elif _WRITES.search(before) or ("(" in before and _THEN_WRITES.match(after)):
        if not _WRITES.search(before) or "(" in before or "/" in text or "." in text:
            shell.ledger.path("write", path)
    elif os.path.isfile(path) or (_READS.search(before) and " " not in text):
        shell.ledger.path("read", path)
