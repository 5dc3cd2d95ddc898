"""A redaction is never written over the real value, and writing about redaction still works."""

import json
from pathlib import Path

import pytest

from hookhost import Caller, Host, Result, Tool
from hookhost.testing import make_host, stub_tool
from hookhost_commands import Commands
from hookhost_effects import Effects
from hookhost_screen import Screen

PASSWORD = "hunter" + "2x9"
REAL = f'import os\n\nURL = "postgres://app:{PASSWORD}@localhost/test"\nDEBUG = False\n'
SHOWN = REAL.replace(PASSWORD, "[redacted]")
LINE = SHOWN.splitlines()[2]
MOVED = LINE.replace("URL", "DSN").replace("app:", "web:").replace("localhost", "db")
ABOUT = "# The screen shows [redacted] for a password."


def write(text, path="settings.py"):
    return "Write", {"file_path": path, "content": text}


def edit(old, new, path="settings.py"):
    return "Edit", {"file_path": path, "old_string": old, "new_string": new}


def patch(*lines):
    return "apply_patch", {"command": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}


def shell(line):
    return "Bash", {"command": line, "description": f"Keep {LINE}"}


async def refusal(host, folder, tool, arguments):
    begun = await host.begin_call(tool, arguments, caller=Caller(cwd=str(folder)))
    assert begun.refusal is None or begun.refusal.error_code == "redacted_write", begun.refusal.text
    return begun.refusal and begun.refusal.text


async def show(host, text, **arguments):
    begun = await host.begin_call("Read", arguments)
    return (await host.end_call(begun.ticket, Result(text))).text


@pytest.fixture
def project(tmp_path):
    (tmp_path / "sub dir").mkdir()
    for name, text in {
        "settings.py": REAL,
        "sub dir/.env": f"\ufeffDB_PASSWORD={PASSWORD}\r\n",
        "token": "ghp_" + "a1B2c3D4e5f6" * 3,
        "draft.txt": SHOWN,
        "both.py": f'{REAL}EXPECTED = "redis://:[redacted]@cache"\n',
        "mask.py": 'MASKED = "postgres://app:[redacted]@localhost/test"\n',
    }.items():
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return tmp_path


DAMAGING = [
    write(SHOWN + "PORT = 1\n"),
    write(MOVED),
    write("DATABASE_PASS: '[redacted]'", "sub dir/.env"),
    write("[redacted]\n", "token"),
    write(f'{SHOWN}EXPECTED = "redis://:[redacted]@cache"\n', "both.py"),
    edit(LINE, LINE + "\nPORT = 1"),
    edit(":[redacted]@localhost", ":[redacted]@db"),
    edit(f":{PASSWORD}@localhost".join(["postgres://app", ""]), "postgres://app:[redacted]@db"),
    ("edit_file", {"path": "settings.py", "edits": [{"oldText": LINE, "newText": MOVED}]}),
    ("edit_lines", {"path": "settings.py", "start": 3, "lines": [MOVED]}),
    (
        "push",
        {"files": [{"path": "a.py", "content": ""}, {"path": "settings.py", "content": LINE}]},
    ),
    ("move_file", {"source": "draft.txt", "destination": "settings.py"}),
    patch("*** Update File: settings.py", "@@", f"-{LINE}", f"+{MOVED}"),
    patch("*** Delete File: settings.py", "*** Add File: settings.py", f"+{LINE}"),
    shell(f"git apply <<'E'\n--- a/settings.py\n+++ b/settings.py\n@@ -3 +3 @@\n-{LINE}\n+x\nE"),
    shell(f"cat > settings.py <<'EOF'\n{SHOWN}EOF"),
    shell(f"cat <<EOF >new && mv new settings.py\n{SHOWN}EOF"),
    shell("cd 'sub dir' && echo 'DB_PASSWORD=[redacted]' | sudo tee .env >/dev/null"),
    shell(r"printf 'A=1\nDB_PASSWORD=[redacted]\n' > sub\ dir/.env"),
    shell(r"sed -i.bak 's|^URL.*|URL = \"postgres://app:\[redacted\]@db\"|' settings.py"),
    shell(f"python - <<'EOF'\nopen('settings.py', 'w').write({SHOWN!r})\nEOF"),
    ("run_shell_command", {"command": "echo 'X=[redacted]' >.env", "dir_path": "sub dir"}),
    ("editor", {"command": "create", "path": "settings.py", "file_text": SHOWN}),
    shell("cp -f draft.txt settings.py"),
    shell("cat mask.py draft.txt > settings.py"),
    shell("install -m 644 draft.txt settings.py"),
    shell("rsync -a draft.txt settings.py"),
    ("shell", {"command": ["bash", "-lc", "echo [redacted] > token"]}),
    ("shell", {"command": ["sed", "-i", f"3c {LINE}", "settings.py"]}),
]
HARMLESS = [
    edit("DEBUG = False", f"DEBUG = True  {ABOUT}"),
    edit("DEBUG = False", 'MASK = "[redacted]"'),
    edit("@localhost/test", "@db/main"),
    edit('"redis://:[redacted]@cache"', '"redis://:[redacted]@other"', "both.py"),
    write(f'{REAL}{ABOUT}\nMASK = "[redacted]"\n'),
    write('MASKED = "postgres://app:[redacted]@localhost/test"\nMORE = 1\n', "mask.py"),
    write(f"It is shown as:\n\n    {LINE}\n", "docs/new/screen.md"),
    write(f"assert shown == '''\n{LINE}\n'''", "tests/test_screen.py"),
    write('def mask(url):\n    return "postgres://app:[redacted]@localhost"', "new.py"),
    ("append_file", {"path": "settings.py", "content": 'MASK = "[redacted]"'}),
    ("Grep", {"path": "settings.py", "pattern": "app:[redacted]@localhost"}),
    ("comment", {"body": "Each secret becomes [redacted], as in `app:[redacted]` above."}),
    patch("*** Update File: settings.py", "@@", " DEBUG = False", '+MASK = "[redacted]"'),
    shell("echo 'MASK = \"[redacted]\"' >> settings.py"),
    shell("cat mask.py >> settings.py && cat draft.txt settings.py > all.txt"),
    shell("grep -F 'app:[redacted]@localhost' settings.py 2>/dev/null | wc -l"),
    shell("git commit -m 'Show app:[redacted]@localhost' settings.py"),
    shell(f"cat > notes.md <<'EOF'\nIn settings.py:\n{LINE}\nEOF\ncat settings.py"),
    shell("sed -i 's/@localhost/@db/' settings.py && cp settings.py draft.txt"),
]


@pytest.mark.parametrize("plugins", [[Screen], [Screen, Effects]], ids=["alone", "with effects"])
async def test_the_file_itself_shows_what_would_be_lost(project, plugins):
    async with make_host(*plugins) as host:
        assert [call for call in DAMAGING if not await refusal(host, project, *call)] == []
        assert await show(host, REAL, file_path="settings.py") == SHOWN
        assert [call for call in HARMLESS if await refusal(host, project, *call)] == []


async def test_the_refusal_says_where_and_what_to_do(project):
    async with make_host(Screen) as host:
        text = await refusal(host, project, *write(SHOWN))
    assert "line 3 of settings.py" in text and "without touching that line" in text
    assert PASSWORD not in text


async def test_a_refusal_cannot_confirm_a_guess(project):
    async with make_host(Screen) as host:
        answers = {
            await refusal(host, project, *edit(f"postgres://app:{guess}@localhost", LINE))
            for guess in (PASSWORD, "wrong-guess1")
        }
    assert len(answers) == 1


async def test_what_cannot_be_looked_at_is_remembered_across_restarts(project, store_location):
    def host():
        return Host([Screen], config={"host": {"store": store_location}})

    async with host() as first:
        await show(first, f"     1\t{REAL.splitlines()[2]}", path="/elsewhere/README.md")
        await show(first, json.dumps({"api": {"password": PASSWORD, "port": 1}}))
    async with host() as second:
        for call in [
            write(SHOWN, "/elsewhere/README.md"),
            write(MOVED, "/elsewhere/README.md"),
            write(LINE.replace("/test", "/main"), "/container/app.py"),
            write(SHOWN, "moved_here.py"),
            ("put", {"api": {"port": 2, "password": "[redacted]"}}),
            shell("git remote set-url origin postgres://app:%5Bredacted%5D@localhost/x"),
        ]:
            assert await refusal(second, project, *call), call
        assert not await refusal(second, project, *write(SHOWN, "/elsewhere/NOTES.md"))


@pytest.mark.parametrize("sensitive", [False, True])
async def test_what_is_stored_does_not_depend_on_the_secret(sensitive):
    stored = []
    for password in (PASSWORD, "another-1"):
        text = REAL.replace(PASSWORD, password)
        read = Tool("read", lambda arguments, call, text=text: text, sensitive=sensitive)
        async with make_host(Screen, read, stub_tool("put")) as host:
            shown = (await host.call("read")).text
            assert (await host.call("put", {"text": shown})).error_code == "redacted_write"
            rows = await host.store.read(lambda t: t.query("SELECT digest FROM screen_shown"))
            stored.append(set(rows))
    assert stored[0] == stored[1] and bool(stored[0]) != sensitive


async def test_a_command_with_standard_input_leaves_the_file_whole(project):
    text, name = {"type": "string"}, {"type": "string", "within": str(project)}
    commands = {
        "save": {
            "argv": ["tee", "{file}"],
            "stdin": "{text}",
            "args": {"text": text, "file": name},
        },
        "show": {"argv": ["cat", "settings.py"], "cwd": str(project)},
        "put": {"argv": ["tee", "settings.py"], "cwd": str(project), "stdin": "{text}"},
    }
    commands["put"]["args"] = {"text": text}
    async with make_host(Screen, Commands, config={"commands": commands}) as host:
        saved = await host.call("save", {"file": "settings.py", "text": SHOWN})
        put = await host.call("put", {"text": (await host.call("show")).text + "PORT = 1\n"})
    assert saved.error_code == put.error_code == "redacted_write"
    assert (project / "settings.py").read_text() == REAL


async def test_our_own_docs_and_tests_can_be_edited_and_written(tmp_path):
    root = Path(__file__).parents[3]
    async with make_host(Screen, config={"screen": {"crisis": False}}) as host:
        for path in (
            root / "docs/reference/screen.md",
            Path(__file__).with_name("test_secrets.py"),
        ):
            text = path.read_text(encoding="utf-8")
            shown = (await show(host, text, file_path=str(path))).splitlines()
            line = next(line for line in shown if "[redacted]" in line and line in text)
            for call in [
                edit(line, f"{line}\n{line}", str(path)),
                write(f"{text}\nMore on `[redacted]`.", str(path)),
                write(text, path.name),
            ]:
                assert not await refusal(host, tmp_path, *call), call
