"""What can be seen of code in another language, such as that of `python -c`.

It is not parsed. Its string literals are judged by their form, and by the calls around them.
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
# The last of these is awk's `print > "file"`.
_WRITES = re.compile(
    r"\b((write|append)File(Sync)?|file_put_contents|File\.write) ?\($|\bprintf?\b[^(;]*> *$"
)
_THEN_WRITES = re.compile(r"""\)*(, *(mode=)?["'][wax][bt+]*["']|\.write_(text|bytes)\()""")
_READS = re.compile(r"\b(open|read(File(Sync)?)?|Path|file_get_contents) ?\(")
_ADDED = re.compile(r""" *\+ *["']([\w./-]+)["']""")
_MORE_NAMES = re.compile(r"""(?: *[,/] *["'][\w./-]+["'])+""")
_FROM_HOME = re.compile(
    r"""(home(dir)?\(\)|HOME["'}\])]*) *([+/]|\.joinpath\() *$|join\(.*[hH](ome|OME)[^,]*, *$"""
)
_ONLY_NAMES = re.compile(r"\b(exists(Sync)?|isfile|stat(Sync)?|endswith|startswith|print|log)\($")
_THEN_ONLY_NAMES = re.compile(r"\)\.(exists|is_file|stat)\(| (not )?in ")
# Calls that take strings as text: a replacement, a list that is joined into lines, a test's check.
# None may hold another call, which could be a read.
_EDITS_TEXT = re.compile(
    r"""(?:(?<!\bos)(?<!os["']\))\.replace(?:All)?|\bre\.sub)\([^(),]*+,[^()]*+\)"""
    r"""|\[[^][()]*+\]\s*+\.join\(["'`]\\n|\\n["']\.join\(\[[^][()]*+\]\)"""
)
_COMPARES_TEXT = re.compile(
    r"\b(?:(?:is|has|should)[A-Z_]\w*+|includes|indexOf|(?:starts|ends)With|ignores|assert\w*+"
    r"|to(?:Be|Contain|Match)\w*+|(?:to|not|deep|strict|Deep|Strict)*[eE]qual)\([^()]*+\)"
)
_LISTS_A_FOLDER = re.compile(r"readdir|listdir|scandir|iterdir|glob|walk")
_MAY_OPEN = r"\b(?!write|append|print|log|push|len)\w++\("
_FIRST_ARGUMENT = re.compile(rf"{_MAY_OPEN}\s*+(\w++)")
_PASSED_ON = re.compile(rf"{_MAY_OPEN}[^()]*$")
_DEFINES = re.compile(r"\b(?:def|function|const|let) (\w++)")
_ASSIGNED = re.compile(r"(\w+) *= *[^=;\n]*$")
_EVALUATES = re.compile(r"(?<![\w.])(exec|eval) ?\(|new Function\(")
_FETCHES = re.compile(r"\b(urlopen|urlretrieve|requests|httpx|fetch|https?\.get|socket|Socket)\b")
_DECODES = re.compile(r"b64decode|base64|fromhex|atob|stdin")
_STARTS_A_SHELL = re.compile(r"\b(dup2|pty\.spawn)\b|/bin/(ba)?sh")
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
    is_remote_shell = "socket" in bare.lower() and _STARTS_A_SHELL.search(code)
    if (evaluates and (fetches or DOWNLOADED in fed)) or whole == DOWNLOADED or is_remote_shell:
        ledger.unknown([], downloaded=True)
    elif (evaluates and _DECODES.search(code)) or whole == UNKNOWN:
        ledger.unknown([])
    as_text = _text_positions(code)
    for found in _LITERAL.finditer(code):
        text = found[3]
        if not text or len(text) > _MAX_LITERAL or "\0" in text:
            continue
        shell.budget.step()
        before = code[max(found.start() - 80, 0) : found.start()].rpartition("\n")[2]
        after = code[found.end() : found.end() + _MAX_LITERAL].partition("\n")[0]
        calls = _open_calls(before)
        if _RUNS.search(calls):
            words = [each[3] or "" for each in _LITERAL.finditer(after.partition("]")[0])]
            listed = calls.endswith("[") or after.lstrip(", ").startswith("[")
            shell.script(shlex.join([text, *words]) if listed else text, state, Streams([]))
        elif URL.match(text):
            if fetches:
                ledger.send(text, fetches=True)
        elif found.start() not in as_text:
            _path(shell, text, before, after, state)


def _text_positions(code: str) -> set[int]:
    """Where a literal is only text, even if a file has that name."""
    # Brackets and commas inside a literal are not code.
    code = _LITERAL.sub(lambda literal: re.sub(r"[][(),]", " ", literal[0]), code)
    opened = set(_FIRST_ARGUMENT.findall(code))
    # In code that lists a folder, a comparison may pick the files to read.
    spans = [] if _LISTS_A_FOLDER.search(code) else list(_COMPARES_TEXT.finditer(code))
    if _READS.search(code):  # A function of the code's own may read what it is given.
        own = set(_DEFINES.findall(code))
        spans = [found for found in spans if found[0].partition("(")[0] not in own]
    for found in _EDITS_TEXT.finditer(code):
        before = code[max(found.start() - 80, 0) : found.start()]
        # The result may be a path, if it goes to a call or to a variable that does.
        if not _PASSED_ON.search(before) and opened.isdisjoint(_ASSIGNED.findall(before)):
            spans.append(found)
    return {at for found in spans for at in range(*found.span())}


def _path(shell: "Interpreter", text: str, before: str, after: str, state: State) -> None:
    """`before` and `after` are the code beside the literal, on its line."""
    calls = _open_calls(before)
    while added := _ADDED.match(after):
        text, after = text + added[1], after[added.end() :]
    if text[0] == "~" or _FROM_HOME.search(before):
        text = f"{state.value('HOME')}/{text.lstrip('~/')}"
    path = absolute(text, state.cwd)
    more = _MORE_NAMES.match(after)
    if more and ("join" in calls or more[0].lstrip().startswith("/")):
        path, after = "/".join([path, *re.findall(r"[\w.-]+", more[0])]), after[more.end() :]
    if _REMOVES_ALL.search(calls):
        shell.ledger.path("delete", path, recursive=True, as_folder=True)
    elif _REMOVES.search(calls):
        shell.ledger.path("delete", path)
    elif _WRITES.search(before) or (_READS.search(calls) and _THEN_WRITES.match(after)):
        shell.ledger.path("write", path)
    elif _ONLY_NAMES.search(calls) or _THEN_ONLY_NAMES.match(after):
        pass
    elif os.path.isfile(path) or (_READS.search(calls) and " " not in text):
        shell.ledger.path("read", path)


def _open_calls(before: str) -> str:
    """The calls of which a literal is the first argument, such as `open(expanduser(`."""
    return "".join(_OPEN_CALLS.findall(before)[-1:])
