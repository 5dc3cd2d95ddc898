"""The official conformance suite, against fixture tools that are an ordinary plugin."""

import json
import os
import subprocess
from pathlib import Path

from support import PATIENCE, ROOT, need
from support.http import Replica

# The others need resources, prompts, completion, logging, sampling or resumable streams.
SCENARIOS = """
    server-initialize ping tools-list json-schema-2020-12 server-sse-multiple-streams
    dns-rebinding-protection tools-call-simple-text tools-call-image tools-call-audio
    tools-call-embedded-resource tools-call-mixed-content tools-call-error tools-call-with-progress
    tools-call-elicitation elicitation-sep1034-defaults elicitation-sep1330-enums
"""


def test_every_scenario_for_a_tools_server_passes(install_plugin, tmp_path):
    programs = ROOT / os.environ.get("PEERS_DIR", ".peers") / "conformance/node_modules/.bin"
    need((programs / "conformance").exists(), "the conformance suite (.ci/conformance)")
    source = Path(__file__).with_name("conformance_tools.py").read_text(encoding="utf-8")
    install_plugin("conformance", source)
    with Replica("--no-auth") as server:
        subprocess.run(
            [
                "conformance",
                "server",
                "--url",
                server.url,
                "--suite",
                "all",
                "-o",
                tmp_path / "out",
            ],
            env={**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
            timeout=PATIENCE,
        )
    for scenario in SCENARIOS.split():
        [report] = tmp_path.glob(f"out/server-{scenario}-2*/checks.json")
        checks = json.loads(report.read_text(encoding="utf-8"))
        assert {check["status"] for check in checks} - {"INFO"} == {"SUCCESS"}, checks
