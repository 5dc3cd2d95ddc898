"""Times the whole hook process beside cc-safety-net's, and prints a Markdown table.

python benchmarks/hook.py [--quick]      (where hookhost[policy] is installed; needs npm)

Both get the same Claude Code events in turns, through `sh -c` as the client starts them. hookhost
has the config of `init --pack coding`, and signs a record of each call.
"""

import argparse
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hookhost_agents import hooks_for

BENCH = Path(__file__).resolve().parents[1] / ".bench"
PEER = "cc-safety-net@2.4.5"
CALLS = [
    ("Bash", {"command": "git status --short"}, True),
    ("Bash", {"command": "cd src && grep -n TODO main.py | sort | head -20"}, True),
    ("Read", {"file_path": "{project}/src/main.py"}, True),
    ("Edit", {"file_path": "{project}/src/main.py", "old_string": "a", "new_string": "b"}, True),
    ("Bash", {"command": "git reset --hard"}, False),
]


def peer_command():
    folder = BENCH / PEER
    program = folder / "node_modules/.bin/cc-safety-net"
    if not program.exists():
        folder.mkdir(parents=True, exist_ok=True)
        options = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, "--prefix", folder, PEER], check=True)
    return shlex.join([str(program), "hook", "--coding-cli"])


def timed(command, event, env):
    """Milliseconds, and whether the hook had no objection."""
    data, started = json.dumps(event).encode(), time.perf_counter()
    done = subprocess.run(
        command, shell=True, input=data, capture_output=True, env=env, cwd=event["cwd"]
    )
    took = (time.perf_counter() - started) * 1000
    assert done.returncode == 0, done.stderr
    return took, not done.stdout.strip()


def event_for(number, project):
    tool, arguments, passes = CALLS[number % len(CALLS)]
    return passes, {
        "session_id": "bench",
        "cwd": str(project),
        "permission_mode": "default",
        "hook_event_name": "PreToolUse",
        "tool_name": tool,
        "tool_input": {name: text.format(project=project) for name, text in arguments.items()},
        "tool_use_id": f"toolu_{number}",
    }


def measure(folder, rounds):
    project, data = folder / "project", folder / "hookhost"
    (project / "src").mkdir(parents=True)
    (project / "src/main.py").write_text("a = 1  # TODO\n")
    subprocess.run(["git", "init", "-q", project], check=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "HOOKHOST_HOME": str(data)}

    def hookhost(*words):
        argv = [sys.executable, "-m", "hookhost", *words]
        return subprocess.run(argv, env=env, check=True, capture_output=True).stdout

    hookhost("init", "--pack", "coding")
    ours = {hook.event: hook.command for hook in hooks_for("claude-code", env={})}
    commands = {"cc-safety-net": peer_command(), "hookhost, before a call": ours["PreToolUse"]}
    times = {name: [] for name in [*commands, "hookhost, after a call"]}
    first = {name: timed(line, event_for(0, project)[1], env)[0] for name, line in commands.items()}
    for number in range(1, rounds + 1):
        passes, event = event_for(number, project)
        for name in random.Random(number).sample(list(commands), len(commands)):
            took, passed = timed(commands[name], event, env)
            assert passed == passes, (name, event)
            times[name].append(took)
        if passes:
            after = {
                "hook_event_name": "PostToolUse",
                "tool_response": {"stdout": "a line\n" * 100},
            }
            times["hookhost, after a call"].append(
                timed(ours["PostToolUse"], event | after, env)[0]
            )
    hookhost("verify")
    assert len(json.loads(hookhost("log", "--json", "--limit", str(2 * rounds)))) == rounds + 1
    shutil.rmtree(data / "run")  # Ends the resident process.
    return times, first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    rounds = 25 if parser.parse_args().quick else 300
    BENCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BENCH) as folder:  # On the checkout's disk, not in memory.
        times, first = measure(Path(folder), rounds)
    peer = statistics.median(times["cc-safety-net"])
    print("| whole hook process | median | 95th percentile | first run | beside cc-safety-net |")
    print("|---|---|---|---|---|")
    for name, values in times.items():
        median, slow = statistics.median(values), statistics.quantiles(values, n=20)[-1]
        cold = f"{first[name]:.0f} ms" if name in first else ""
        print(f"| {name} | {median:.1f} ms | {slow:.1f} ms | {cold} | {median / peer:.2f}x |")


if __name__ == "__main__":
    main()
