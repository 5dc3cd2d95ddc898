"""Stands in for Claude Code: asks hookhost's hook about one shell command, and does not run it.

python examples/try_hook.py 'cat .env'
"""

import json
import os
import subprocess
import sys

from hookhost_agents import hooks_for

if len(sys.argv) != 2:
    sys.exit("Give one command line, in quotes.")

hook = next(hook for hook in hooks_for("claude-code") if hook.event == "PreToolUse")
event = {
    "hook_event_name": "PreToolUse",
    "session_id": "try-hook",
    "cwd": os.getcwd(),
    "tool_name": "Bash",
    "tool_input": {"command": sys.argv[1]},
}
done = subprocess.run(
    hook.command, shell=True, input=json.dumps(event), stdout=subprocess.PIPE, encoding="utf-8"
)
if done.returncode:
    sys.exit(done.returncode)
if done.stdout.strip():
    answer = json.loads(done.stdout)["hookSpecificOutput"]
    print(f"{answer['permissionDecision']}: {answer['permissionDecisionReason']}")
else:
    print("no objection")
