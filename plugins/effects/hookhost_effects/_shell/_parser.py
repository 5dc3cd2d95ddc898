"""From text to syntax, by tree-sitter-bash.

Where its grammar differs from bash, the text is edited into a form that means the same and is
parsed again. What still does not parse becomes `Unparsed`, beside whatever could be made out.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

import tree_sitter
import tree_sitter_bash

from . import _here_documents, _quoting, _simple_commands
from . import _syntax as syntax
from ._limits import Budget
from ._syntax import Chain, Node, Unparsable, Word

_BASH = tree_sitter.Language(tree_sitter_bash.language())
_JOINED = frozenset({"list", "pipeline", "negated_command", "redirected_statement"})
_SUBSTITUTIONS = ("command_substitution", "process_substitution", "arithmetic_expansion")
# A shell joins continued lines first, even inside a variable's name or an operator. We do not.
_SPLIT_TOKEN = re.compile(
    r"\$(?:\{[^}\s]{0,256}?|\w*+)\\\n\S"  # In a variable that is used,
    r"|\w\+?\\\n(?:\w|\\\n){0,256}+\+?[=[]"  # in one that is set,
    r"|[&|;]\\\n[&|;>]|[<>(=]\\\n[&|<>(]"  # or in an operator.
)
_CHUNK = 256
Tree = tree_sitter.Node


class Parser:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._parser = tree_sitter.Parser(_BASH)
        self._documents: list[_here_documents.Document] = []

    def script(self, text: str) -> Node:
        source = text.removesuffix("\\\n").encode(errors="replace")
        while True:
            source = self._without_documents(source)
            root = self._parse(source)
            reading = _TreeReader(self, source)
            node = reading.block(root.children)
            if not reading.edits:
                is_doubtful = root.has_error or ("\\\n" in text and _SPLIT_TOKEN.search(text))
                return Chain(((";", syntax.Unparsed(text)), (";", node))) if is_doubtful else node
            source = reading.edited()

    def substitution(self, text: str) -> Node | None:
        """The inside of `$(...)` or `<(...)`, or None if the text is not just one of these."""
        source = f": {text}".encode()
        root = self._parse(source)
        whole = root.named_descendant_for_byte_range(2, len(source))
        if root.has_error or whole is None or whole.type not in _SUBSTITUTIONS:
            return None
        if whole.type == "arithmetic_expansion":
            with self.budget.deeper():
                return syntax.Test(_quoting.document(text[3:-2], self))
        return self.script(text[2:-1])

    def document(self, placeholder: str) -> Word:
        number = placeholder[1:]
        if not number.isdecimal() or int(number) >= len(self._documents):
            raise Unparsable
        _, _, text, expands = self._documents[int(number)]
        with self.budget.deeper():
            return _quoting.document(text, self) if expands else (syntax.Text(text, True),)

    def _parse(self, source: bytes) -> Tree:
        def read(offset: int, _point: object) -> bytes:
            # On some faulty text tree-sitter takes quadratic time. Ending the text stops it.
            return b"" if self.budget.is_late else source[offset : offset + _CHUNK]

        self.budget.text(len(source))
        tree = self._parser.parse(read)
        self.budget.step()
        return tree.root_node

    def _without_documents(self, source: bytes) -> bytes:
        rejected: set[int] = set()
        while b"<<" in source or b"<>" in source:
            lifted, found = _here_documents.lift(
                source, len(self._documents), rejected, self.budget
            )
            root = self._parse(lifted)
            wrong = next((each for each in found if not _is_redirection(root, each.offset)), None)
            if wrong is None:
                self._documents += found
                return lifted
            rejected.add(wrong.ordinal)
        return source


def _is_redirection(root: Tree, offset: int) -> bool:
    sign = root.descendant_for_byte_range(offset - 1, offset)
    return bool(sign and sign.type == "<" and sign.parent and sign.parent.type == "file_redirect")


class _TreeReader:
    """One pass over one tree."""

    def __init__(self, parser: Parser, source: bytes) -> None:
        self._parser, self._source = parser, source
        self.edits: list[_simple_commands.Edit] = []

    def edited(self) -> bytes:
        pieces, at = [], 0
        for start, end, text in sorted(set(self.edits)):
            pieces += [self._source[at:start], text]
            at = end
        return b"".join([*pieces, self._source[at:]])

    def _text(self, first: Tree, last: Tree | None = None) -> str:
        return self._source[first.start_byte : (last or first).end_byte].decode(errors="replace")

    def block(self, trees: Iterable[Tree]) -> Node:
        nodes: list[Node] = []
        with self._parser.budget.deeper():
            for tree in trees:
                if tree.type == "&" and nodes:
                    nodes[-1] = syntax.Subshell(nodes[-1])
                elif tree.type in _simple_commands.MISREAD:
                    self.edits.append(_simple_commands.quoting(tree))
                elif tree.is_named and tree.type != "comment":
                    try:
                        nodes.append(self._statement(tree))
                    except Unparsable:
                        nodes.append(syntax.Unparsed(self._text(tree)))
        return nodes[0] if len(nodes) == 1 else Chain(tuple((";", node) for node in nodes))

    def _statement(self, tree: Tree) -> Node:
        """tree-sitter gives `a && b > c | d` the wrong shape, so it is regrouped from its parts."""
        links: list[tuple[str, Node]] = []
        stages: list[Node] = []
        parts: list[Tree] = []
        operator, negated = ";", False
        for part in itertools.chain(_flattened(tree), [None]):
            kind = part.type if part else ";"
            if kind == "!":
                negated = not negated
            elif part and kind not in ("&&", "||", "|", "|&"):
                parts.append(part)
            else:
                stages.append(self._command(parts))
                parts = []
                if kind not in ("|", "|&"):
                    is_plain = len(stages) == 1 and not negated
                    pipeline = stages[0] if is_plain else syntax.Pipeline(tuple(stages), negated)
                    links.append((operator, pipeline))
                    stages, operator, negated = [], kind, False
        return links[0][1] if len(links) == 1 else Chain(tuple(links))

    def _command(self, parts: list[Tree]) -> Node:
        self._parser.budget.step()
        if not parts or parts[0].type in _simple_commands.KINDS:
            return _simple_commands.command(parts, self._source, self._parser, self.edits)
        body = self._compound(parts[0])
        if len(parts) == 1:
            return body
        rest = _simple_commands.command(parts[1:], self._source, self._parser, self.edits)
        if rest.words or rest.assignments:
            raise Unparsable
        return syntax.Redirected(body, rest.redirections)

    def _compound(self, tree: Tree) -> Node:
        children, field = tree.children, tree.child_by_field_name
        body = field("body")
        match tree.type:
            case "subshell":
                return syntax.Subshell(self.block(children))
            case "test_command" if children[0].type == "[":
                return self.block(children[:1])
            case "test_command" | "compound_statement" if children[0].type != "{":
                return self._test(tree)
            case "compound_statement" | "do_group" | "ERROR":
                return self.block(children)
            case "if_statement":
                return syntax.Branches(tuple(self._branches(children)))
            case "case_statement":
                items = [child for child in children if child.type == "case_item"]
                subject = self._test(children[1])
                return syntax.Branches(((subject, Chain(())), *map(self._case, items)))
            case "while_statement" if body:
                return syntax.While(self.block(children[:-1]), self.block([body]))
            case "c_style_for_statement" if body:
                names = tree.children_by_field_name("initializer")
                name = self._text(names[0]).partition("=")[0].strip() if names else "_"
                count = syntax.Arithmetic(self._test(tree, children[-2]).expression)
                return syntax.For(name, ((count,),), self.block([body]))
            case "for_statement" if body and (variable := field("variable")):
                trees = tree.children_by_field_name("value")
                values = _simple_commands.words(trees, self._source, self._parser)
                given = values or ((syntax.Parameter("@", True),),)
                return syntax.For(self._text(variable), given, self.block([body]))
            case "function_definition" if body and (title := field("name")):
                parts = [body, *tree.children_by_field_name("redirect")]
                with self._parser.budget.deeper():
                    return syntax.Function(self._text(title), self._command(parts))
        raise Unparsable

    def _test(self, first: Tree, last: Tree | None = None) -> syntax.Test:
        text = self._text(first, last)
        if "<(" in text or ">(" in text:
            raise Unparsable
        return syntax.Test(_quoting.document(text, self._parser))

    def _branches(self, children: list[Tree]) -> Iterator[tuple[Node | None, Node]]:
        own = [child for child in children if child.type not in ("elif_clause", "else_clause")]
        then = next((i for i, child in enumerate(own) if child.type == "then"), 0)
        yield self.block(own[:then]) if then else None, self.block(own[then:])
        for child in children:
            if child.type in ("elif_clause", "else_clause"):
                yield from self._branches(child.children)

    def _case(self, item: Tree) -> tuple[Node, Node]:
        children = item.children
        if children[-1].type in (";&", ";;&"):  # These go on into the next branch.
            raise Unparsable
        end = next((i for i, child in enumerate(children) if child.type == ")"), 0)
        return self._test(item, children[end]), self.block(children[end:])


def _flattened(tree: Tree) -> Iterator[Tree]:
    todo = [tree]
    while todo:
        tree = todo.pop()
        if tree.type in _JOINED:
            todo += reversed(tree.children)
        elif tree.type != "comment":
            yield tree
