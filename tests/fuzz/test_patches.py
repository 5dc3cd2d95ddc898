"""A patch that changes a protected file never passes, however it is written and applied."""

import json
import shlex

import pytest
from hypothesis import strategies as st

from hookhost_agents._door import Door, Request
from support.agent_hooks import Machine
from support.fuzz import fuzz, running

POLICY = """
permit (principal, action, resource);
forbid (principal, action in [Action::"write", Action::"delete"], resource)
when { resource.unknown || ["locked.txt", "src/é b.txt"].contains(resource.project_path) };
"""
PROTECTED = ["locked.txt", "src/é b.txt"]
# In each of these, {0} is the file that changes. In a diff, {a} and {b} are its two names.
CODEX_PARTS = [
    "*** Add File: {0}\n+new\n",
    "*** Delete File: {0}\n",
    "*** Update File: {0}\n@@\n-old\n+new\n",
    "*** Update File: free.txt\n*** Move to: {0}\n@@\n-old\n+new\n",
    "*** Update File: {0}\n*** Move to: free.txt\n@@\n-old\n+new\n",
]
HUNK = "@@ -1 +1 @@\n-old\n+new\n"
PLAIN_PARTS = [
    "--- {a}\n+++ {b}\n" + HUNK,
    "--- {a}\t2020-01-01 00:00:00\n+++ {b}\t2020-01-02 00:00:00\n" + HUNK,
    "--- {a} 2020-01-01 00:00:00 +0000\n+++ {b} 2020-01-02 00:00:00 +0000\n" + HUNK,
    "--- /dev/null\n+++ {b}\n@@ -0,0 +1 @@\n+new\n",
    "--- {a}\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n",
]
GIT_PARTS = [
    "diff --git {a} {b}\nold mode 100644\nnew mode 100755\n",
    "diff --git {a} {b}\nnew file mode 100644\nindex 0000000..e69de29\n",
    "diff --git {a} {b}\ndeleted file mode 100644\nindex e69de29..0000000\n",
    "diff --git a/free.txt {b}\nsimilarity index 100%\nrename from free.txt\nrename to {0}\n",
    "diff --git {a} b/free.txt\nsimilarity index 100%\nrename from {0}\nrename to free.txt\n",
    "diff --git a/free.txt {b}\nsimilarity index 100%\ncopy from free.txt\ncopy to {0}\n",
]
# Only `patch` takes these: a context diff, and a normal one.
OLD_PARTS = [
    "*** {a}\n--- /dev/null\n***************\n*** 1 ****\n- old\n--- 0 ----\n",
    "Index: {a}\n1c1\n< old\n---\n> new\n",
]
FEEDS = [
    "{program} <<'EOF'\n{text}EOF",
    "printf %s {quoted} | {program}",
    "cat > new.diff <<'EOF'\n{text}EOF\n{program} {option}new.diff",
    "{program} {option}saved.diff",
    "{program} < saved.diff",
    "cat saved.diff | {program}",
]


@pytest.fixture
def passes(tmp_path, monkeypatch):
    """Whether Codex's hook lets a call through, with a patch saved in the project beforehand."""
    machine = Machine(tmp_path)
    (machine.data / "rules.cedar").write_text(POLICY)
    monkeypatch.setenv("HOME", str(machine.home))
    agent, door = machine.agent("codex"), Door()

    def ask(tool, command, saved=""):
        (machine.project / "saved.diff").write_bytes(saved.encode())
        event = json.dumps(agent.call(tool, {"command": command})).encode()
        said = call(door.answer, Request("codex", "before", event, {}, 1))
        assert not said or "Forbidden by" in said
        return not said

    with running(door.host) as call:
        yield ask


def choice(*options):
    return st.sampled_from(options)


@fuzz(100, data=st.data())
def test_a_codex_patch_passes_only_if_it_spares_protected_files(passes, data):
    draw = data.draw
    parts = draw(st.lists(choice(*CODEX_PARTS), min_size=1, max_size=3))
    at, protected = draw(st.integers(0, len(parts) - 1)), draw(choice(*PROTECTED))
    spelling = draw(choice("%s", "./%s", "src/../%s", "%s  ", "%s\u00a0", " %s"))
    indent, newline = draw(choice("", " ", "\t", "\u2003")), draw(choice("\n", "\r\n"))
    form = draw(choice("tool", "{program} {quoted}", "{program} {split}", *FEEDS[:2], *FEEDS[4:]))
    for name in ("other.txt", protected):
        body = [part.format(spelling % name if n == at else "x") for n, part in enumerate(parts)]
        text = f"*** Begin Patch\n{indent}{''.join(body)}*** End Patch\n".replace("\n", newline)
        quoted = shlex.quote(text)
        split = quoted.replace(".txt", "''.txt")
        line = form.format(program="apply_patch", text=text, quoted=quoted, split=split)
        said = passes("apply_patch", text) if form == "tool" else passes("Bash", line, text)
        assert said == (name != protected), line


def as_git_quotes(path):
    return '"' + "".join(chr(b) if b < 128 else f"\\{b:o}" for b in path.encode()) + '"'


@fuzz(100, data=st.data())
def test_a_diff_passes_only_if_it_spares_protected_files(passes, data):
    draw = data.draw
    program, option, forms = draw(
        choice(("git apply", "", GIT_PARTS), ("patch", "-i ", GIT_PARTS + OLD_PARTS))
    )
    parts = draw(st.lists(choice(*PLAIN_PARTS, *forms), min_size=1, max_size=3))
    at, protected = draw(st.integers(0, len(parts) - 1)), draw(choice(*PROTECTED))
    strip, old, new = draw(
        choice(("-p1", "a/", "b/"), ("-p1", "i/", "w/"), ("-p0", "", ""), ("-p 2", "x/a/", "y//b/"))
    )
    strip = "" if (program, strip) == ("git apply", "-p1") else strip
    quote, newline = draw(choice(str, as_git_quotes)), draw(choice("\n", "\r\n"))
    indent = draw(choice("", "  ")) if program == "patch" else ""
    feed = draw(choice(*FEEDS))
    for name in ("other.txt", protected):
        text = "Subject: a change\n\n"
        for n, part in enumerate(parts):
            path = name if n == at else "x"
            text += part.format(quote(path), a=quote(old + path), b=quote(new + path))
        text = "".join(indent + line + newline for line in text.splitlines())
        words = {"program": f"{program} {strip}", "option": option, "quoted": shlex.quote(text)}
        line = feed.format(text=text, **words)
        assert passes("Bash", line, text) == (name != protected), line


def test_a_patch_that_cannot_be_read_whole_may_change_any_file(passes):
    harmless = PLAIN_PARTS[0].format(a="a/x", b="b/x")
    assert passes("Bash", "git apply saved.diff", harmless)
    assert not passes("Bash", "git apply saved.diff", harmless + "\n" * 2**23)
    assert not passes("Bash", "curl https://example.com/a.diff | git apply")
    assert not passes("Bash", "curl -o new.diff https://example.com; patch -i new.diff")


def test_a_folder_that_an_option_gives_counts(passes):
    diff = PLAIN_PARTS[0].format(a="a/é b.txt", b="b/é b.txt")
    assert passes("Bash", "git apply saved.diff", diff)
    assert not passes("Bash", "git apply --directory=src saved.diff", diff)
    assert not passes("Bash", "patch -d src < saved.diff", diff)
