"""The real Claude Code, Codex and Gemini CLI, run headless against a scripted model.

Each gets a home folder of the test's own, an empty environment and a made-up key. Its proxy is
the scripted model too, which refuses every request that is not meant for it.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

from . import PATIENCE, PEERS, need
from .scripted_model import ScriptedModel


class _Agent:
    name = program = ""

    def __init__(self, home, project):
        self.home, self.project = Path(home), Path(project)
        self.path = PEERS / self.name / "node_modules/.bin" / self.program
        need(self.path.exists(), f"{self.name}, which .ci/agents installs")
        node = os.path.dirname(shutil.which("node"))
        self.env = {"HOME": str(home), "PATH": f"{node}:/usr/bin:/bin", "SHELL": "/bin/bash"}

    def run(self, *calls, options=(), env=None):
        """One session in which the model makes these calls. Returns the model, with `results`."""
        with ScriptedModel(calls) as model:
            arguments, variables = self._launch(model.url)
            proxy = {"HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}
            done = subprocess.run(
                [self.path, *arguments, *options],
                cwd=self.project,
                env=self.env | proxy | variables | (env or {}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                timeout=PATIENCE,
            )
        model.output = done.stdout + done.stderr
        assert done.returncode == 0 and len(model.results) == len(calls), model.output
        return model


class ClaudeCode(_Agent):
    name, program = "claude-code", "claude"

    def shell(self, line):
        return "Bash", {"command": line}

    def read(self, name):
        return "Read", {"file_path": str(self.project / name)}

    def mcp(self, server, tool, **arguments):
        return f"mcp__{server}__{tool}", arguments

    def _launch(self, url):
        quiet = [
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "DISABLE_TELEMETRY",
            "DISABLE_ERROR_REPORTING",
            "DISABLE_AUTOUPDATER",
        ]
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up"}
        variables["CLAUDE_CODE_MCP_STARTUP_WAIT_MS"] = "60000"  # For a busy machine.
        arguments = ["-p", "Go on.", "--allowedTools", "Bash,Read,Write,Edit"]
        return arguments, variables | dict.fromkeys(quiet, "1")


class Codex(_Agent):
    name = program = "codex"
    QUIET = (
        "-ccheck_for_update_on_startup=false",
        "-canalytics.enabled=false",
        "-cfeatures.plugins=false",
    )

    def shell(self, line):
        return "exec_command", {"cmd": line, "login": False}

    def read(self, name):
        return self.shell(f"cat {name}")

    def mcp(self, server, tool, **arguments):
        return f"mcp__{server}.{tool}", arguments

    def _launch(self, url):
        provider = f'{{name="mock", base_url="{url}/v1", env_key="MOCK_KEY", wire_api="responses"}}'
        model = ["-mgpt-5.5", "-cmodel_provider=mock", f"-cmodel_providers.mock={provider}"]
        # Its sandbox needs kernel features that containers lack, and would hide who refused.
        arguments = ["exec", *self.QUIET, *model, "-sdanger-full-access", "Go on."]
        return arguments, {"MOCK_KEY": "made-up"}


class Gemini(_Agent):
    name = program = "gemini"

    def __init__(self, home, project):
        super().__init__(home, project)
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        folder = self.home / ".gemini"
        folder.mkdir(exist_ok=True)
        (folder / "settings.json").write_text(json.dumps(settings, indent=2))
        (folder / "trustedFolders.json").write_text(json.dumps({str(project): "TRUST_FOLDER"}))

    def shell(self, line):
        return "run_shell_command", {"command": line}

    def read(self, name):
        return "read_file", {"file_path": name}

    def mcp(self, server, tool, **arguments):
        return f"mcp_{server}_{tool}", arguments

    def _launch(self, url):
        variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "made-up"}
        arguments = ["-p", "Go on.", "-m", "gemini-2.5-pro", "--allowed-tools=run_shell_command"]
        return arguments, variables | {"GEMINI_CLI_NO_RELAUNCH": "true"}


AGENTS = {agent.name: agent for agent in (ClaudeCode, Codex, Gemini)}
