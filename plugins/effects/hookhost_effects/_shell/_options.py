"""Sorts a program's words into options and operands, as getopt would, and gives each its role."""

import re
from fnmatch import fnmatchcase

import attrs

from .._programs import Entry, Program, Table
from ._values import DOWNLOADED, MAYBE, UNKNOWN, is_open, shown

# The words after one of these belong to another program.
_STARTS_INNER_COMMAND = ("command", "script", "shell")
# Such as `$X` or `--$MODE`, but not `$NAME.zip`.
_COULD_BE_ANY_OPTION = re.compile(rf"(-[\w-]*)?[{UNKNOWN}{DOWNLOADED}][\w{UNKNOWN}{DOWNLOADED}-]*")
_FLAG = re.compile(r"--?[a-zA-Z][\w-]*")


@attrs.define
class Invocation:
    entry: str
    """The name in the table, such as `git stash drop`."""
    program: Program
    subcommand: list[str] = attrs.field(factory=list)
    options: list[tuple[str, str]] = attrs.field(factory=list)
    """Each by its full name, with its value."""
    operands: list[str] = attrs.field(factory=list)
    roles: list[tuple[str, str]] = attrs.field(factory=list)
    """Each value with its role."""

    def values(self, *roles: str) -> list[str]:
        return [value for role, value in self.roles if role in roles]

    def option(self, *names: str) -> str | None:
        return next((value for name, value in reversed(self.options) if name in names), None)

    def has(self, test: str) -> bool:
        """Whether the key of a `when` holds."""
        return all(
            any(map(self._has_word, group.lstrip("! ").split())) != group.lstrip().startswith("!")
            for group in test.split("&")
        )

    def _has_word(self, glob: str) -> bool:
        if glob.isdecimal():
            return len(self.operands) >= int(glob)
        if not glob.startswith("-"):
            return any(fnmatchcase(shown(operand), glob) for operand in self.operands)
        wanted, _, pattern = glob.partition("=")
        return any(
            name == wanted and (not pattern or fnmatchcase(value, pattern))
            for name, value in self.options
        )


def invocation(table: Table, entry: str, words: list[str]) -> Invocation:
    found = Invocation(entry, table.get(entry))
    if found.program.dashless and words and not words[0].startswith("-"):
        words = _with_dashes(found.program, words)
    todo, open_ended, hides_an_option = words[::-1], False, False
    while todo:
        word = todo.pop()
        # As in `${FLAGS:--f}`: an option or a subcommand counts even if it is only likely.
        likely = word.replace(MAYBE, "")
        if likely.startswith("-") or (not found.operands and table.subcommand(found.entry, likely)):
            word = likely
        name, equals, value = word.partition("=")
        hides_an_option |= bool(_COULD_BE_ANY_OPTION.fullmatch(word))
        if word == "--":
            found.options.append((word, ""))
            found.operands += reversed(todo)
            break
        if equals and (role := found.program.options.get(f"{name}=")):  # As `dd` has them.
            found.options.append((name, value))
            found.roles.append((role, value))
        elif (word.startswith("-") and word != "-") or word in found.program.options:
            open_ended = _option(found, word, todo)
        elif not found.operands and (below := table.subcommand(found.entry, word)):
            found.entry, found.program = below, table.get(below)
            found.subcommand.append(word)
        elif open_ended and not found.operands and _has_subcommand_next(table, found.entry, todo):
            found.roles.append(("guess", word))  # The value of an option that the table lacks.
        else:
            found.operands.append(word)
            roles = found.program.operands.replace("...", "").split()
            if "".join(roles[len(found.operands) - 1 :][:1]) in _STARTS_INNER_COMMAND:
                found.operands += reversed(todo)
                break
    if table.has_subcommands(found.entry) and found.operands:
        if is_open(found.operands[0]) and found.program.operands in ("guess...", "text..."):
            found.program = attrs.evolve(found.program, unknown=True)
        found.subcommand += found.operands[: not found.subcommand]
    if hides_an_option and _one_more_flag_could_harm(found):
        found.program = attrs.evolve(found.program, unknown=True)
    for test, changes in found.program.when.items():
        if found.has(test):
            _change(found, changes)
    found.roles += _operand_roles(found.program, found.operands)
    return found


def _one_more_flag_could_harm(found: Invocation) -> bool:
    """Whether some flag would make a harmless command irreversible or unknown."""
    tests = found.program.when

    def harms(*more: str) -> bool:
        guess = attrs.evolve(found, options=[*found.options, *((flag, "") for flag in more)])
        keys = {"irreversible": found.program.irreversible, "unknown": False}
        for test in filter(guess.has, tests):
            keys |= tests[test]
        return keys["irreversible"] or keys["unknown"]

    return not harms() and any(map(harms, filter(_FLAG.fullmatch, " ".join(tests).split())))


def _change(found: Invocation, changes: Entry) -> None:
    """Apply the keys of a `when` that holds. Its `options` give their values another role."""
    for role, names in changes.get("options", {}).items():
        for name, value in found.options:
            old = found.program.options.get(name, ""), value
            if name in names.split() and old in found.roles:
                found.roles[found.roles.index(old)] = role, value
    keys = {key: value for key, value in changes.items() if key != "options"}
    found.program = attrs.evolve(found.program, **keys)


def _has_subcommand_next(table: Table, entry: str, todo: list[str]) -> bool:
    following = next((word for word in reversed(todo[-16:]) if not word.startswith("-")), "")
    return table.subcommand(entry, following) is not None


def _with_dashes(program: Program, words: list[str]) -> list[str]:
    """`tar cfC a b` means `tar -c -f a -C b`."""
    rest, spelt = words[1:], []
    for letter in words[0][:64]:
        spelt.append(f"-{letter}")
        if rest and program.options.get(f"-{letter}", "flag") != "flag":
            spelt.append(rest.pop(0))
    return spelt + rest


def _option(found: Invocation, word: str, todo: list[str]) -> bool:
    """Takes an option and its values. True if it is not in the table, and so may have a value."""
    known = found.program.options
    name, equals, value = word.partition("=")
    name = name.rstrip(UNKNOWN) if name.strip(f"-{UNKNOWN}") else name  # The gap may be empty.
    if word.startswith("--") or name in known or not found.program.bundles:
        names = [name] if name in known else _completions(found.program, name)
        found.options += [(other, value) for other in names[1:]]
        name = names[0] if names else name
        role = known.get(name, "flag") if len(names) < 2 else "flag"
        _take(found, name, "guess" if equals and not names else role, [value] * len(equals), todo)
        return not (names or equals)
    for at, letter in enumerate(word[1:65], 2):
        role = known.get(f"-{letter}", "flag")
        _take(found, f"-{letter}", role, [word[at:]] if role != "flag" and word[at:] else [], todo)
        if role != "flag":
            return False
    return f"-{word[-1]}" not in known


def _completions(program: Program, name: str) -> list[str]:
    """A long option may be cut short."""
    tested = [word.partition("=")[0] for test in program.when for word in test.split()]
    if name in tested:
        return [name]
    every = dict.fromkeys([*program.options, *tested]) if name.startswith("--") else ()
    return [each for each in every if each.startswith(name)]


def _take(found: Invocation, name: str, roles: str, given: list[str], todo: list[str]) -> None:
    if roles not in ("flag", "attached"):
        while todo and (
            len(given) < len(roles.split())
            or roles == "command"
            or (roles.endswith("...") and not todo[-1].startswith("-"))
        ):
            given.append(todo.pop())
        found.roles += zip(roles.removesuffix("...").split() * len(given), given, strict=False)
    found.options.append((name, given[0] if given else ""))


def _operand_roles(program: Program, operands: list[str]) -> list[tuple[str, str]]:
    """One role may repeat. Those after it are for the last operands."""
    roles = program.operands.split()
    many = next((at for at, role in enumerate(roles) if role.endswith("...")), None)
    if many is None:
        rest = roles[-1] if roles[-1:] == ["command"] else "guess"
        return list(zip(roles + [rest] * len(operands), operands, strict=False))
    if len(operands) == many:
        operands = operands + program.default.split()
    count = max(len(operands) - len(roles) + 1, 1)
    spread = [*roles[:many], *[roles[many].removesuffix("...")] * count, *roles[many + 1 :]]
    return list(zip(spread, operands, strict=False))
