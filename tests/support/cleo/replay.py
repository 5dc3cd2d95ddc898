"""Stands in for `cleo`: answers a command line with what the real one printed for it.

Usage: replay.py STATE_FOLDER ARGUMENT...
"""

import json
import os
import sys
import time

state, arguments = sys.argv[1], sys.argv[2:]
with open(f"{state}/calls", "a", encoding="utf-8") as calls:
    variables = [name for name in os.environ if name.startswith("CLEO_")]
    print(
        json.dumps({"verb": " ".join(arguments), "cwd": os.getcwd(), "env": variables}), file=calls
    )
with open(f"{state}/answers", encoding="utf-8") as file:
    answers = json.load(file)

verb = " ".join(arguments)
if verb == "sentient propose --json" and os.path.exists(f"{state}/enabled"):
    verb += " once enabled"
if verb not in answers:
    sys.exit(f"no recording of: cleo {verb}")
answer = answers[verb]
if verb == "sentient propose enable --json" and answer["exit_code"] == 0:
    open(f"{state}/enabled", "w").close()
time.sleep(answer.get("delay", 0))
sys.stdout.buffer.write(answer["stdout"].encode())
sys.stderr.buffer.write(answer["stderr"].encode())
sys.exit(answer["exit_code"])
