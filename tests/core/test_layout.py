"""Rules of the core's design that import-linter cannot state."""

import ast
import graphlib
import importlib.util
import re

from support import ROOT

CORE = ROOT / "core"
FILES = {
    ".".join(path.relative_to(CORE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in CORE.rglob("*.py")
}


def imports_of(name, path):
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (m if (m := f"{base}.{a.name}") in FILES else base for a in node.names)


def test_no_file_is_in_an_import_circle():
    graph = {name: set(imports_of(name, path)) & FILES.keys() for name, path in FILES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_nothing_outside_the_host_touches_its_private_state():
    sources = [*FILES.values(), *ROOT.glob("plugins/*/*/*.py")]
    pattern = re.compile(r"(?<![\w.])(self\.)?_?host\._[a-z]|Host\.(__new__|_[a-z])")
    code = {path: re.sub(r"from \S+ import", "", path.read_text("utf-8")) for path in sources}
    assert [path.name for path, text in code.items() if pattern.search(text)] == []
