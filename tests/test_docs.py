"""Every page's examples run, top to bottom, in an empty folder that is also HOOKHOST_HOME.

A block with `title="NAME"` is saved as that file. Without a title, `python` is run, `toml` must
load as a config and `json` must parse. In `console`, each `$` line is run, must exit with 0 (or
as its `# exits N` says) and must print the lines below it, where `...` stands for anything. A
line that ends in `[y/N] y` is answered at a terminal. `sh` is for what cannot run here.
`<!-- needs NAME -->` names a package or program that the page depends on.
"""

import importlib.util
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from hookhost import Host
from support import BIN, PATIENCE, PEERS, ROOT, need
from support.cleo import ReplayedCleo

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def shell(command, folder, typed):
    """Run one command, keeping the variables and directory that earlier ones left."""
    state = folder / ".shell-state"
    save = f"""{{ export -p; declare -f; printf 'cd %q\\n' "$PWD"; }} > '{state}'"""
    script = f"set -a -o pipefail; . '{state}' 2>/dev/null\n{command}\nrc=$?; {save}; exit $rc"
    ours, theirs = pty.openpty()
    os.write(ours, f"{typed}\n".encode())
    try:
        return subprocess.run(
            ["bash", "-c", script],
            cwd=folder,
            stdin=theirs if typed else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=PATIENCE,
        )
    finally:
        os.close(ours)
        os.close(theirs)


def run_console(text, folder):
    for step in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, _, shown = step.partition("\n")
        typed = re.search(r"(?<=\[y/N\] )\w+$", shown, re.MULTILINE)
        done = shell(command, folder, typed[0] if typed else "")
        status = re.search(r"# exits (\d+)", command)
        assert done.returncode == (int(status[1]) if status else 0), f"{command}\n{done.stdout}"
        rest = " ".join(done.stdout.split())
        for piece in re.split(r"\.\.\.|\n", re.sub(r"(?<=\[y/N\] )\w+", "", shown)):
            wanted = " ".join(piece.split())
            assert wanted in rest, f"{command}\nlacks {wanted!r} in:\n{done.stdout}"
            rest = rest[rest.index(wanted) + len(wanted) :]


def provide(wanted, folder, monkeypatch):
    if wanted == "cleo":
        ReplayedCleo(folder, monkeypatch)
    elif wanted == "mcp-server-time":
        peer = PEERS / "time/bin"
        need(peer.exists(), f"{wanted}, which .ci/peers installs")
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{peer}")
    elif wanted == "curl":
        need(shutil.which(wanted), wanted)
    else:
        need(importlib.util.find_spec(wanted), wanted)


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[pytest.mark.slow] * ("how-to" in p.parts[-2:])) for p in WITH_EXAMPLES],
    ids=name_of,
)
def test_examples_run(page, home, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for wanted in re.findall(r"<!-- needs ([\w-]+) -->", text):
        provide(wanted, home, monkeypatch)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    # What a page installs stays out of the environment that the other tests share.
    (home / ".site").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(home / ".site"))
    (home / ".shell-state").write_text(
        'pip() { python -m pip "$@" --target "$HOOKHOST_HOME/.site"; }'
    )
    monkeypatch.syspath_prepend(home / ".site")
    monkeypatch.chdir(home)
    (home / "examples").symlink_to(ROOT / "examples")
    for language, title, body in BLOCK.findall(text):
        if title:
            (home / title).parent.mkdir(parents=True, exist_ok=True)
            (home / title).write_text(body, encoding="utf-8")
        elif language == "console":
            run_console(body, home)
        elif language == "python":
            subprocess.run([sys.executable, "-c", body], check=True, timeout=PATIENCE)
        elif language == "json":
            json.loads(body)
        elif language == "toml":
            with monkeypatch.context() as patch:
                for name in re.findall(r"\$\{(\w+)\}", body):
                    patch.setenv(name, os.environ.get(name, "example"))
                importlib.invalidate_caches()
                assert Host.load(tomllib.loads(body)).plugins


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """Each relative link, as the file that it names and its anchor, which may be empty."""
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / target if target else page).resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = [
        f"{name_of(page)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {target for target, _ in links(index)}
    assert [page for page in PAGES if page != index and page.resolve() not in listed] == []


def test_the_pages_that_the_source_names_exist():
    patterns = ("core/**/*.py", "plugins/**/*.py", "plugins/**/*.toml", "examples/**/*.go")
    source = "".join(path.read_text("utf-8") for each in patterns for path in ROOT.glob(each))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", source))
    assert named and [name for name in named if not (ROOT / name).exists()] == []
