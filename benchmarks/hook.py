"""For run.py: the whole hook process of hookhost and of cc-safety-net.

Both get the same Claude Code events, through `sh -c` as the client starts them. hookhost has the
config of `init --pack coding`, and signs a record of each call.
"""

import collections
import contextlib
import itertools
import json
import os
import shlex
import shutil
import subprocess
import time

from subjects import ROOT, Subject, install

PEER = "cc-safety-net@2.4.5"
CALLS = [
    ("Bash", {"command": "git status --short"}, True),
    ("Bash", {"command": "cd src && grep -n TODO main.py | sort | head -20"}, True),
    ("Read", {"file_path": "{project}/src/main.py"}, True),
    ("Edit", {"file_path": "{project}/src/main.py", "old_string": "a", "new_string": "b"}, True),
    ("Bash", {"command": "git reset --hard"}, False),
]
AFTER = {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "a line\n" * 100}}


def peer_command():
    folder = ROOT / ".bench" / PEER
    program = folder / "node_modules/.bin/cc-safety-net"
    if not program.exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, "--prefix", folder, PEER], check=True)
    return shlex.join([str(program), "hook", "--coding-cli"])


def events(project):
    """Each event, and whether its call should pass."""
    for number, (tool, arguments, passes) in enumerate(itertools.cycle(CALLS)):
        event = {
            "session_id": "bench",
            "cwd": str(project),
            "permission_mode": "default",
            "hook_event_name": "PreToolUse",
            "tool_name": tool,
            "tool_input": {name: text.format(project=project) for name, text in arguments.items()},
            "tool_use_id": f"toolu_{number}",
        }
        yield event, passes


@contextlib.contextmanager
def subjects():
    """By name, functions that each run one hook and give its seconds."""
    folder = Subject()
    home, project = folder.home, folder.home / "project"
    (project / "src").mkdir(parents=True)
    (project / "src/main.py").write_text("a = 1  # TODO\n")
    subprocess.run(["git", "init", "-q", project], check=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "HOOKHOST_HOME": str(home / "data")}

    def hookhost(*words):
        argv = [install("hookhost").with_name("hookhost"), *words]
        subprocess.run(argv, env=env, cwd=project, check=True, capture_output=True)

    def timed(command, event, passes):
        data, started = json.dumps(event).encode(), time.perf_counter()
        how = {"shell": True, "capture_output": True, "env": env, "cwd": project}
        done = subprocess.run(command, input=data, **how)
        seconds = time.perf_counter() - started
        assert (done.returncode, not done.stdout.strip()) == (0, passes), (event, done)
        return seconds

    hookhost("init", "--pack", "coding")
    hookhost("install", "claude-code", "--hooks")
    installed = json.loads((home / ".claude/settings.json").read_text())["hooks"]
    ours = {event: entries[0]["hooks"][0]["command"] for event, entries in installed.items()}
    peer, theirs, mine, begun = (
        peer_command(),
        events(project),
        events(project),
        collections.deque(),
    )

    def before():
        event, passes = next(mine)
        begun.extend([event] * passes)
        return timed(ours["PreToolUse"], event, passes)

    def after():
        while not begun:
            before()
        return timed(ours["PostToolUse"], begun.popleft() | AFTER, True)

    try:
        yield {
            "cc-safety-net": lambda: timed(peer, *next(theirs)),
            "hookhost": before,
            "after a call": after,
        }
        hookhost("verify")
    finally:
        shutil.rmtree(home / "data/run", ignore_errors=True)  # Ends the resident process.
