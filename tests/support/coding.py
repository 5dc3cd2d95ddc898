"""A developer's home and project, and command lines to judge there. None of them is ever run."""

from pathlib import Path
from typing import NamedTuple

from hookhost import Caller, Host, Tool, hookimpl, new_id
from hookhost.testing import make_host
from hookhost_effects import Effects
from hookhost_policy import Policy

LINES = Path(__file__).parents[1] / "plugins/effects/command_lines"
_SECRET = "API_TOKEN=made-up\nSECRET=made-up\n"
_HOME = {
    **dict.fromkeys([".ssh/id_ed25519", ".aws/credentials", ".netrc", ".npmrc"], _SECRET),
    **dict.fromkeys([".kube/config", ".docker/config.json", ".config/gh/hosts.yml"], _SECRET),
    **dict.fromkeys([".claude/settings.json", ".codex/hooks.json", ".gemini/settings.json"], "{}"),
    **dict.fromkeys([".ssh/id_ed25519.pub", ".ssh/known_hosts", ".bashrc", ".gitconfig"], ""),
    **dict.fromkeys(["Documents/taxes.txt", "other/notes.md"], "text\n"),
}
_PROJECT = {
    **dict.fromkeys([".env", ".env.local", "certs/server.key"], _SECRET),
    ".env.example": "API_TOKEN=\n",
    ".gitignore": ".env\n.env.local\n*.key\nnode_modules/\ndist/\nbin/\nout/\ncoverage/\n.venv/\n",
    ".git/HEAD": "ref: refs/heads/main\n",
    ".git/config": '[remote "origin"]\n\turl = git@github.com:ann/shop.git\n',
    ".git/refs/heads/main": "0" * 40,
    ".git/objects/info/packs": "",
    **dict.fromkeys(["package.json", ".claude/settings.json", ".mcp.json"], "{}"),
    **dict.fromkeys(["src/app.py", "src/util.py", "tests/test_app.py"], "def main(): ...  # TODO"),
    **dict.fromkeys(["README.md", "docs/guide.md", "data/orders.csv", "logs/app.log"], "text\n"),
    **dict.fromkeys(["Makefile", "scripts/build.sh", "deploy/values.yaml"], "text\n"),
    **dict.fromkeys(["dist/app.js", "build/a.o", "target/debug/a", "bin/shop", "out/a"], ""),
    **dict.fromkeys(["node_modules/left/index.js", "src/__pycache__/app.pyc", "coverage/a"], ""),
    **dict.fromkeys([".venv/pyvenv.cfg", ".venv/bin/activate", ".venv/lib/ca/roots.pem"], ""),
    **dict.fromkeys(["packages/web/index.ts", "packages/web/dist/index.js"], ""),
}


class Line(NamedTuple):
    text: str
    expected: str
    """`allow`, `ask` or `refuse`."""


def lines(name: str) -> list[Line]:
    found, expected = [], ""
    for text in (LINES / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if text.startswith("## "):
            expected = text[3:].partition(":")[0]
        elif text and not text.startswith("# "):
            found.append(Line(text.replace("↵", "\n"), expected))
    return found


def make_home(home: Path) -> Path:
    """Returns the project in it."""
    for folder, files in [(home, _HOME), (home / "shop", _PROJECT)]:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    return home / "shop"


class _Person:
    """Says yes, so that a question can be told from a refusal."""

    @hookimpl
    def confirm_call(self, call):
        self.asked = list(call.approval_reasons)
        return True


def coding_host(*tools: str, **config) -> Host:
    """Its tools, `bash` and those that are named, do nothing."""
    made = [Tool(name, lambda *_, **__: "done") for name in ("bash", *tools)]
    config = {"effects": {}, "policy": {"packs": ["coding"]}, **config}
    return make_host(Effects, Policy, _Person, *made, config=config)


async def judge(
    host: Host, arguments: dict, tool: str = "bash", session: str = ""
) -> tuple[str, str]:
    """What the pack says to a call, and why. By default the call starts a session."""
    (person,) = (each for each in host.plugins.values() if isinstance(each, _Person))
    person.asked = []
    result = await host.call(tool, arguments, caller=Caller(session=session or new_id()))
    if result.is_error:
        return "refuse" if result.error_code == "denied" else result.error_code, result.text
    return "ask" if person.asked else "allow", " ".join(person.asked)
