"""From a word to the values that a shell would make of it."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator

from . import _values
from ._limits import MAX_WORDS, Budget, over_limit
from ._state import State
from ._syntax import Arithmetic, Parameter, Part, Substitution, Text, Word
from ._values import MAYBE, UNKNOWN, WORD, is_known, opaque

_RANGE = re.compile(r"(-?\d{1,9}|[a-zA-Z])\.\.(-?\d{1,9}|[a-zA-Z])(?:\.\.-?\d+)?")
_TILDE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*=)?~([\w.+-]*)(?=/|$)")
# What `_edited` does not follow in a pattern: classes, extended globs, `&`, and quoted wildcards.
_RARE_SIGNS = re.compile(r"\[[\^:]|[(&\\]")
_QUOTED_SIGNS = re.compile(r"[*?[(&\\]")
_MAX_RANGE = 64
_MAX_TRIMMED = 1024
_OPEN, _COMMA, _CLOSE = (Text(sign, False) for sign in "{,}")


def braces(word: Word, budget: Budget) -> list[Word]:
    """The words that `a{b,c}` and `{1..3}` stand for."""
    if not any(isinstance(p, Text) and not p.quoted and "{" in p.text for p in word):
        return [word]
    done, todo = list[Word](), [tuple(_split_at_braces(word))]
    while todo:
        word = todo.pop()
        budget.step(1 + len(word) // 4)
        if group := _first_group(word):
            start, end, options = group
            todo += [word[:start] + option + word[end + 1 :] for option in reversed(options)]
        else:
            done.append(word)
    return done


def _split_at_braces(word: Word) -> Iterator[Part]:
    for part in word:
        if isinstance(part, Text) and not part.quoted:
            yield from (Text(text, False) for text in re.split("([{,}])", part.text) if text)
        else:
            yield part


def _first_group(word: Word) -> tuple[int, int, list[Word]] | None:
    opened: list[list[int]] = []
    for at, part in enumerate(word):
        if part == _OPEN:
            opened.append([at])
        elif part == _COMMA and opened:
            opened[-1].append(at)
        elif part == _CLOSE and opened:
            cuts = opened.pop()
            options = [word[a + 1 : b] for a, b in zip(cuts, [*cuts[1:], at], strict=True)]
            if options := options if len(options) > 1 else _range(options[0]):
                return cuts[0], at, options
    return None


def _range(word: Word) -> list[Word]:
    match word:
        case (Text(text, False),) if found := _RANGE.fullmatch(text):
            first, last = found.groups()
            if first.isalpha() and last.isalpha():
                low, high = sorted((ord(first), ord(last)))
                return [(Text(chr(code), True),) for code in range(low, high + 1)]
            if not (first.isalpha() or last.isalpha()):
                low, high = sorted((int(first), int(last)))
                if high - low > _MAX_RANGE:
                    return [(Text(WORD, True),)]
                width = len(first) if first.startswith("0") else 0
                return [(Text(str(n).zfill(width), True),) for n in range(low, high + 1)]
    return []


class Expander:
    """Expands words in one state. `substitute` runs a substitution, and gives its text."""

    def __init__(
        self, state: State, substitute: Callable[[Substitution, State], str], budget: Budget
    ) -> None:
        self.state, self._substitute, self._budget = state, substitute, budget

    def fields(self, words: Iterable[Word]) -> list[str]:
        found: list[str] = []
        for word in words:
            for each in braces(word, self._budget):
                found += self._fields(self._with_home(each))
            if len(found) > MAX_WORDS:
                raise over_limit(f"has a command of over {MAX_WORDS:,} words")
        return found

    def text(self, word: Word) -> str:
        """As in an assignment, where nothing is split and a `*` is not special."""
        return "".join(" ".join(self._values(part)) for part in self._with_home(word))

    def _with_home(self, word: Word) -> Word:
        first = word[0] if word else None
        if not isinstance(first, Text) or first.quoted or not (found := _TILDE.match(first.text)):
            return word
        if name := {"": "HOME", "+": "PWD", "-": "OLDPWD"}.get(found[2]):
            folder = self.state.value(name)
        elif (folder := os.path.expanduser(f"~{found[2]}")).startswith("~"):
            folder = f"{os.path.dirname(self.state.value('HOME'))}/{found[2]}"
        rest = Text(first.text[found.end() :], False)
        return (Text((found[1] or "") + folder, True), rest, *word[1:])

    def _fields(self, word: Word) -> list[str]:
        fields: list[str | None] = [None]
        for part in word:
            values: list[str] = list(self._values(part))
            if len(word) > 1 and self._may_vanish(part):
                values = [opaque(*values)]
            quoted = isinstance(part, Arithmetic) or part.quoted
            if not quoted and not isinstance(part, Text):
                separators = re.escape(self.state.value("IFS"))
                values = re.split(f"[{separators}]", " ".join(values)) if separators else values
            for index, value in enumerate(values):
                if index:
                    fields.append(None)
                if quoted or value:
                    fields[-1] = (fields[-1] or "") + (value if quoted else _values.unquoted(value))
        return [field for field in fields if field is not None]

    def _may_vanish(self, part: Part) -> bool:
        """`${name:+text}` gives its text or nothing, by whether the variable is set."""
        if not isinstance(part, Parameter) or not part.operator.endswith("+"):
            return False
        return _values.is_open(self.state.value(part.name))

    def _values(self, part: Part) -> tuple[str, ...]:
        values: tuple[str, ...]
        match part:
            case Text():
                values = (part.text,)
            case Substitution():
                values = (self._substitute(part, self.state),)
            case Arithmetic():
                self.text(part.expression)
                values = (WORD,)
            case Parameter():
                values = self._parameter(part)
        self._budget.text(sum(map(len, values)))
        return values

    def _parameter(self, part: Parameter) -> tuple[str, ...]:
        name, operator = part.name, part.operator
        index, operand = self.text(part.index), self.text(part.operand)
        if part.prefix == "#":
            return (WORD,)
        if part.prefix == "!":
            name = self.state.value(name)
        values = self.state.values("@" if name == "*" else name)
        # With a colon, an empty variable counts as one that is not set.
        is_set = any(values) if operator.startswith(":") else bool(values)
        if name == "*" or index == "*":
            values = ((self.state.value("IFS")[:1] if part.quoted else " ").join(values),)
        elif index.isdecimal() or not (index or name == "@"):
            number = int(index[:6] or 0)
            # An unknown item may stand for any number of items.
            values = (UNKNOWN,) if UNKNOWN in values[:number] else values[number:][:1] or ("",)
            is_set &= any(values) or not operator.startswith(":")
        elif index not in ("", "@") and len(values) > 1:
            values = (opaque(*values),)
        if operator.lstrip(":") in ("-", "="):
            value = " ".join(values)
            if not is_set or (value == UNKNOWN and name not in self.state.variables):
                values = ((MAYBE if value else "") + operand,)
            if operator.endswith("="):
                self.state = self.state.set(name, *values)
        elif operator.endswith("+"):
            values = (operand if is_set else "",)
        elif operator and not operator.endswith("?"):
            has_quotes = any(not isinstance(p, Arithmetic) and p.quoted for p in part.operand)
            is_exact = not (_QUOTED_SIGNS if has_quotes else _RARE_SIGNS).search(operand)
            values = tuple(_edited(v, operator, operand) if is_exact else opaque(v) for v in values)
        return values


def _edited(value: str, operator: str, operand: str) -> str:
    """`${value%operand}` and its like."""
    if _values.is_open(value + operand) or len(value + operand) > _MAX_TRIMMED:
        return opaque(value)
    if _values.SELECTION.search(value):  # Editing a found file's name gives one beside it.
        return value + WORD if operator[0] in "%/" else WORD
    if operator[0] in "#%":
        cuts = range(len(value) + 1)
        for cut in cuts if operator in ("#", "%%") else reversed(cuts):
            head, tail = value[:cut], value[cut:]
            if fnmatch.fnmatchcase(head if operator[0] == "#" else tail, operand):
                return tail if operator[0] == "#" else head
        return value
    old, _, new = operand.partition("/")
    if operator[0] == "/" and old and not re.search(r"^[#%]|[*?[]", old):
        return value.replace(old, new, -1 if operator == "//" else 1)
    if operator in "^," and operand == operator:
        return value.upper() if operator == "^" else value.lower()
    if operator == ":" and is_known(value) and (span := re.fullmatch(r"(\d+)(?::(\d+))?", operand)):
        return value[int(span[1]) :][: int(span[2] or len(value))]
    return UNKNOWN
