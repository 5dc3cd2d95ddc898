"""examples/git.toml against real repositories."""

import os
import shutil
import subprocess

import pytest

from hookhost import Host
from support import ROOT, run

EXAMPLE = ROOT / "examples/git.toml"
CALLS = [
    ("git_status", {}, " M a.txt"),
    ("git_log", {"count": 1, "author": "ops", "path": "a.txt"}, "ops-lead: First"),
    ("git_diff", {}, "+-two"),
    ("git_diff", {"revision": "HEAD", "summary": True}, "1 insertion"),
    ("git_show", {}, "+one"),
    ("git_show", {"revision": "HEAD:a.txt"}, "one"),
    ("git_blame", {"path": "a.txt", "lines": "1,1"}, "ops-lead"),
    ("git_grep", {"pattern": "-TWO", "ignore_case": True, "paths": ["a.txt"]}, "a.txt:2:-two"),
    ("git_grep", {"pattern": "absent"}, "no output"),
    ("git_branches", {}, "* main"),
]


def git(*args, stdin=None):
    done = subprocess.run(["git", *args], input=stdin, capture_output=True, text=True, check=True)
    return done.stdout.strip()


@pytest.fixture
def repository(tmp_path, monkeypatch):
    folder = tmp_path / "repository"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git("init", "-b", "main")
    git("config", "user.name", "ops-lead")
    git("config", "user.email", "ops@example.com")
    (folder / "a.txt").write_text("one\n")
    (folder / "b.txt").write_text("same\n")
    git("add", ".")
    git("commit", "-m", "First")
    (folder / "a.txt").write_text("one\n-two\n")
    return folder


@pytest.fixture
def trap(tmp_path):
    """A program that leaves `trap.ran` behind."""
    program = tmp_path / "trap"
    program.write_text('#!/bin/sh\necho "$@" >> "$0.ran"\n')
    program.chmod(0o755)
    return program


def test_it_works_in_the_working_directory(repository):
    done = run("call", "--config", EXAMPLE, "git_log", "count=3")
    assert done.returncode == 0 and "First" in done.stdout


async def test_every_tool_answers_and_starts_nothing_that_the_repository_names(repository, trap):
    signature = "\ngpgsig -----BEGIN PGP SIGNATURE-----\n x\n -----END PGP SIGNATURE-----\n\n"
    signed = git("cat-file", "commit", "HEAD").replace("\n\n", signature) + "\n"
    git("update-ref", "HEAD", git("hash-object", "-w", "-t", "commit", "--stdin", stdin=signed))
    (repository / ".gitattributes").write_text("* diff=x\n")
    shutil.copy(trap, repository / ".git/hooks/post-index-change")
    os.utime(repository / "b.txt", (1, 1))
    programs = "core.fsmonitor core.pager diff.external diff.x.command diff.x.textconv gpg.program"
    for key in programs.split():
        git("config", key, str(trap))
    git("config", "log.showSignature", "true")
    git("config", "format.pretty", "%G?")
    async with Host.load(EXAMPLE) as host:
        tools = {name for name in host.tools if name.startswith("git_")}
        assert tools == {name for name, _, _ in CALLS}
        for name, arguments, wanted in CALLS:
            result = await host.call(name, arguments)
            assert not result.is_error and wanted in result.text, result.text
            assert host.tools[name].read_only
            assert not list(trap.parent.rglob("*.ran")), name
    git("log", "-1")
    assert trap.with_suffix(".ran").exists(), "plain git must fall into the trap"


async def test_a_missing_object_is_not_fetched(repository, trap):
    blob = git("rev-parse", "HEAD:a.txt")
    (repository / ".git/objects" / blob[:2] / blob[2:]).unlink()
    git("config", "remote.origin.url", str(repository))
    git("config", "remote.origin.promisor", "true")
    git("config", "remote.origin.uploadpack", str(trap))
    async with Host.load(EXAMPLE) as host:
        assert (await host.call("git_show")).is_error
    assert not trap.with_suffix(".ran").exists()


async def test_no_value_writes_a_file_or_reads_outside(repository, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("private\n")
    async with Host.load(EXAMPLE) as host:
        written = await host.call("git_log", {"revision": f"--output={outside}"})
        (repository / "--").touch()
        reads = [
            await host.call("git_diff", {"revision": str(outside), "path": path})
            for path in (os.devnull, None)
        ]
    assert written.error_code == "invalid_arguments"
    assert outside.read_text() == "private\n"
    assert all(read.is_error and "private\n" not in read.text for read in reads)
