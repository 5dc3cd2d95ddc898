"""Follows a command line as a shell would, down every branch, and runs nothing."""

import os
import re
import shlex
from collections.abc import Iterable

from .._programs import Table
from . import _builtins, _running
from . import _syntax as syntax
from ._expansion import Expander
from ._ledger import Ledger
from ._limits import Budget
from ._parser import Parser
from ._redirections import empties_input, printed, redirect, store
from ._simple_commands import DECLARATIONS
from ._state import Outcome, State, Streams, distinct, either, merged
from ._values import BRACKET, DOWNLOADED, MAYBE, SELECTION, UNKNOWN, is_open, opaque, shown

# Wherever bash takes text for a variable's name or for arithmetic, it runs `a[$(this)]`.
_RUNS_IN_A_SUBSCRIPT = re.compile(r"\w\[[^]\n]{0,256}(?:\$\(|`)")
_TAKES_NAMES = DECLARATIONS | {"let", "read", "unset", "test", "[", "wait"}


def _is_a_default(word: syntax.Word, state: State) -> bool:
    """As in `${PYTHON:-python3}`: a program that only the environment could replace."""
    match word:
        case (syntax.Parameter(name, prefix="", operator=":-" | "-", operand=(syntax.Text(),)),):
            return name.isidentifier() and name not in state.variables
    return False


class Interpreter:
    def __init__(self, table: Table) -> None:
        self.table, self.budget = table, Budget()
        self.ledger = Ledger(self.budget)
        self.aliases: dict[str, str] = {}
        self.exported: set[str] = set()
        """The variables that another shell inherits."""
        self.jumps: list[State] = []
        """The states in which a `break`, `continue` or `return` was met."""
        self.traps: dict[str, None] = {}
        """The commands that `trap` has set, in order."""
        self._locals: set[str] = set()
        self._parser = Parser(self.budget)
        self._functions: dict[str, list[syntax.Node]] = {}
        self._uncalled: dict[str, State] = {}
        self._calling: list[str] = []
        self._pipes = 0

    def line(self, text: str, state: State) -> None:
        self.exported |= state.variables.keys()
        self.script(text, state, Streams([]))
        while self._uncalled:  # A later command line may call these functions.
            name, state = self._uncalled.popitem()
            self._call(name, [UNKNOWN], state, Streams([]))

    def script(self, text: str, state: State, streams: Streams) -> Outcome:
        """Text that a shell is given to run."""
        if is_open(text):
            self.ledger.unknown([], downloaded=DOWNLOADED in text)
        node = self._parser.script(text.replace(MAYBE, "").replace("\0", ""))
        return self._run_with_traps(node, state, streams)

    def _run_with_traps(self, node: syntax.Node, state: State, streams: Streams) -> Outcome:
        """For a script or a subshell, at whose end its traps may run."""
        outcome = self._run(node, [state], streams)
        self.run_traps(outcome.states)
        return outcome

    def run_traps(self, states: list[State]) -> None:
        """A trap sees the variables and the folder as they are when it runs."""
        traps, self.traps = self.traps, {}
        for text in traps:
            for state in states:
                self.script(text, state, Streams([]))
        self.traps = traps

    def _check_subscripts(self, texts: Iterable[str]) -> None:
        if any(_RUNS_IN_A_SUBSCRIPT.search(shown(text)) for text in texts):
            self.ledger.unknown([])

    def execute(self, words: list[str], state: State, streams: Streams) -> Outcome:
        """A builtin or a program, with its words expanded."""
        if words[0] in _TAKES_NAMES or words[:2] == ["printf", "-v"]:
            self._check_subscripts(words)
        if words[0] in ("test", "["):
            self.ledger.note_test(words, state.cwd)
        with self.budget.deeper():
            if builtin := _builtins.BUILTINS.get(words[0]):
                self.ledger.run(words, name=words[0])
                return builtin(_builtins.Call(self, words[0], words[1:], state, streams))
            _running.run(self, words, state, streams)
            return either(state)

    def _run(self, node: syntax.Node, states: list[State], streams: Streams) -> Outcome:
        passed, failed = [], []
        if len(states) > 1 and self.budget.is_running_low:
            states = [merged(states)]
        with self.budget.deeper():
            for state in states:
                self.budget.step()
                self._check_subscripts(map("".join, state.variables.values()))
                outcome = self._step(node, state, streams)
                passed += outcome.passed
                failed += outcome.failed
        return Outcome(distinct(passed), distinct(failed))

    def _run_anyway(
        self, node: syntax.Node, states: list[State], otherwise: State, streams: Streams
    ) -> Outcome:
        """As `_run`. Code that seems unreachable is followed too, in case we are wrong."""
        if states:
            return self._run(node, states, streams)
        self._run(node, [otherwise], Streams([], streams.input, streams.piped))
        return Outcome([], [])

    def _step(self, node: syntax.Node, state: State, streams: Streams) -> Outcome:
        match node:
            case syntax.Command():
                return self._command(node, state, streams)
            case syntax.Chain():
                return self._chain(node, state, streams)
            case syntax.Pipeline(stages=(only,)):
                passed, failed = self._run(only, [state], streams)
                return Outcome(failed, passed)
            case syntax.Pipeline(stages):
                given, start = streams, len(self.ledger.effects)
                for stage in stages[:-1]:
                    given = Streams(streams.output, self._output(stage, state, given), True)
                given = given._replace(sources=self.ledger.read_since(start))
                # zsh runs the last stage in the shell itself.
                return either(state, *self._run(stages[-1], [state], given).states)
            case syntax.Redirected(body, redirections):
                inner, files = redirect(self.ledger, redirections, self._expander(state), streams)
                outcome = self._run(body, [state], inner)
                store(self.ledger, files, inner)
                return outcome
            case syntax.Subshell(body):
                self._run_with_traps(body, state, streams)
            case syntax.Branches(branches):
                ends, left = [], [state]
                for condition, body in branches:
                    taken, left = (
                        self._run_anyway(condition, left, state, streams)
                        if condition
                        else (left, [])
                    )
                    ends += self._run_anyway(body, taken, state, streams).states
                return either(*ends, *left)
            case syntax.For():
                return self._for(node, state, streams)
            case syntax.While():
                return self._while(node, state, streams)
            case syntax.Function(name, body):
                if body not in self._functions.setdefault(name, []):
                    self._functions[name].append(body)
                    self._uncalled[name] = state
                state = state.set(f"{name}()", "defined")
            case syntax.Test(expression):
                self.ledger.note_test(self._expander(state).text(expression).split(), state.cwd)
            case syntax.Unparsed(text):
                self.ledger.unknown([text[:200]])
        return either(state)

    def _chain(self, node: syntax.Chain, state: State, streams: Streams) -> Outcome:
        outcome = either(state)
        for operator, link in node.links:
            state = next(iter(outcome.states), state)
            if operator == ";":
                outcome = self._run_anyway(link, outcome.states, state, streams)
            elif operator == "&&":
                passed, failed = self._run_anyway(link, outcome.passed, state, streams)
                outcome = Outcome(passed, distinct(outcome.failed + failed))
            else:
                passed, failed = self._run_anyway(link, outcome.failed, state, streams)
                outcome = Outcome(distinct(outcome.passed + passed), failed)
        return outcome

    def _for(self, node: syntax.For, state: State, streams: Streams) -> Outcome:
        states, before = [state], len(self.jumps)
        values = self._expander(state).fields(node.values)
        for value in values or [UNKNOWN]:
            given = distinct(each.set(node.name, value) for each in states)
            states = self._run(node.body, given, streams).states or states
            self.jumps[before:] = distinct(self.jumps[before:])
            states += self.jumps[before:]
        may_be_skipped = all(is_open(value) or SELECTION.search(value) for value in values)
        return either(*states, *[state] * may_be_skipped)

    def _while(self, node: syntax.While, state: State, streams: Streams) -> Outcome:
        """Follow two turns of the loop, and then a third in which all that changes is unknown."""
        seen, fresh, before = [state], [state], len(self.jumps)
        for turn in (0, 2) if self.budget.is_running_low else (0, 1, 2):
            tested = self._run(node.condition, [merged(seen)] if turn == 2 else fresh, streams)
            ends = self._run_anyway(node.body, tested.states, state, streams).states
            if not (
                fresh := [end for end in distinct(ends + self.jumps[before:]) if end not in seen]
            ):
                break
            seen += fresh
        return either(*seen)

    def _expander(self, state: State, streams: Streams | None = None) -> Expander:
        given = streams or Streams([])
        return Expander(state, lambda part, now: self._substitute(part, now, given), self.budget)

    def _output(self, node: syntax.Node, state: State, streams: Streams) -> str:
        inner = streams._replace(output=[])
        self._run_with_traps(node, state, inner)
        return printed(inner)

    def _substitute(self, part: syntax.Substitution, state: State, streams: Streams) -> str:
        if part.opening == ">(":
            streams = Streams([], opaque(streams.input or ""), True)
        text = self._output(part.body, state, streams)
        if part.opening == "$(":
            return text.rstrip("\n").replace("\0", "")
        self._pipes += 1
        self.ledger.store(name := f"/dev/fd/{62 + self._pipes}", MAYBE * is_open(text) + text)
        return name

    def _command(self, node: syntax.Command, state: State, streams: Streams) -> Outcome:
        expander = self._expander(state, streams)
        words = expander.fields(node.words)
        if words and _is_a_default(node.words[0], state):
            words[0] = words[0].removeprefix(MAYBE)
        start = len(self.ledger.effects)
        inner, files = redirect(self.ledger, node.redirections, expander, streams)
        state = expander.state
        if self._calling and words[:1] in (["local"], ["declare"], ["typeset"]):
            self._locals.update(each.name for each in node.assignments)
            self._locals.update(word.partition("=")[0] for word in words[1:])
        for assignment in node.assignments:
            name, before = assignment.name, expander.state.values(assignment.name)
            if assignment.is_array:
                values = [
                    *(before if assignment.appends else ()),
                    *expander.fields(assignment.values),
                ]
                if any(value.startswith(BRACKET) for value in values):  # As in `a=([1]=b)`.
                    values.insert(0, UNKNOWN)
            else:
                values = [before[0] if assignment.appends and before else ""]
                values[0] += expander.text(assignment.values[0])
            expander.state = expander.state.set(name, *values)
            if words and words[0] not in DECLARATIONS - {"export"}:
                self.exported.add(name)
            _running.setting(self, name, " ".join(values), state)
        if not words:
            inner.output.append(inner.input or "" if node.redirections else "")  # As in `$(<file)`.
            outcome = Outcome([expander.state], [expander.state])
        else:
            outcome = self._dispatch(words, expander.state, inner)
            if words[0] == "read":  # An `IFS=` before it holds for this command only.
                outcome = either(*(end.set("IFS", *state.values("IFS")) for end in outcome.states))
            elif node.assignments and words[0] not in DECLARATIONS:
                outcome = either(state, *(end for end in outcome.states if end != expander.state))
            if files and empties_input(files, streams.sources | self.ledger.read_since(start)):
                self.ledger.run(words, name=shown(os.path.basename(words[0])), irreversible=True)
        store(self.ledger, files, inner)
        return outcome

    def _dispatch(self, words: list[str], state: State, streams: Streams) -> Outcome:
        """An alias or a function may not be in force, so a program of its name counts too."""
        name, ends = words[0], []
        if name in self.aliases and name not in self._calling:
            self._calling.append(name)
            text = f"{self.aliases[name]} {shlex.join(words[1:])}"
            ends += self.script(text, state, streams).states
            self._calling.pop()
        if name in self._functions:
            ends += self._call(name, words[1:], state, streams)
        if not ends:
            return self.execute(words, state, streams)
        is_sure = name not in self._functions or state.value(f"{name}()") == "defined"
        if not is_sure or name in _builtins.BUILTINS or self.table.find(name):
            ends += self.execute(words, state, streams).states
        else:
            self.ledger.run(words, name=name)
        return either(*ends)

    def _call(self, name: str, words: list[str], state: State, streams: Streams) -> list[State]:
        self._uncalled.pop(name, None)
        if name in self._calling:  # It calls itself, and may never stop.
            self.ledger.unknown([name, *words])
            return [state]
        self._calling.append(name)
        ends, before, outer = [], len(self.jumps), self._locals
        self._locals = set()
        for body in list(self._functions[name]):
            ends += self._run(body, [state.set("@", *words)], streams).states
        self._calling.pop()
        ends += self.jumps[before:]
        del self.jumps[before:]
        # `local` may not have run, or may have had -g, so both values count.
        restored = {local: state.values(local) for local in self._locals & state.variables.keys()}
        ends += [end._replace(variables={**end.variables, **restored}) for end in ends if restored]
        self._locals = outer
        return [end.set("@", *state.values("@")) for end in ends] or [state]
