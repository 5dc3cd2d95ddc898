"""The official conformance suite, against an ordinary plugin and against upstream servers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, PEERS, need
from support.http import Replica

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
FOR_TOOLS = """
    server-initialize ping tools-list json-schema-2020-12 server-sse-multiple-streams
    dns-rebinding-protection tools-call-simple-text tools-call-image tools-call-audio
    tools-call-embedded-resource tools-call-mixed-content tools-call-error tools-call-with-progress
    tools-call-elicitation elicitation-sep1034-defaults elicitation-sep1330-enums
"""
# With these, that is every scenario but server-sse-polling, which needs resumable streams.
FOR_THE_REST = """
    resources-list resources-read-text resources-read-binary resources-templates-read
    resources-subscribe resources-unsubscribe prompts-list prompts-get-simple prompts-get-with-args
    prompts-get-embedded-resource prompts-get-with-image completion-complete logging-set-level
    tools-call-with-logging tools-call-sampling
"""


def assert_passes(scenarios, folder):
    programs = PEERS / "conformance/node_modules/.bin"
    need((programs / "conformance").exists(), "the conformance suite (.ci/conformance)")
    with Replica("--no-auth") as server:
        subprocess.run(
            ["conformance", "server", "--url", server.url, "--suite", "all", "-o", folder],
            env={**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
            timeout=PATIENCE,
        )
    for scenario in scenarios.split():
        [report] = folder.glob(f"server-{scenario}-2*/checks.json")
        checks = json.loads(report.read_text(encoding="utf-8"))
        assert {check["status"] for check in checks} - {"INFO"} == {"SUCCESS"}, checks


def test_every_scenario_for_a_tools_server_passes(install_plugin, tmp_path):
    install_plugin("conformance", (HERE / "conformance_tools.py").read_text(encoding="utf-8"))
    assert_passes(FOR_TOOLS, tmp_path / "out")


def test_every_scenario_passes_through_the_proxy(config, tmp_path):
    serve = "import conformance_tools as t, hookhost as h; h.create_server(h.Host([t])).run()"
    commands = {"tools": ["-c", serve], "rest": ["conformance_server.py"]}
    table = (
        "[upstream.{}]\ncommand = {}\ncwd = '{}'\nprefix = ''\nstart_timeout = 90\n"
        "resources = true\nprompts = true\nsampling = true\n"
    )
    tables = [table.format(n, json.dumps([sys.executable, *w]), HERE) for n, w in commands.items()]
    config("".join(tables))
    assert_passes(FOR_TOOLS + FOR_THE_REST, tmp_path / "out")
