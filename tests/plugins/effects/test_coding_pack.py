"""The coding pack stops harm, and says nothing about ordinary work."""

import tempfile

import pytest

from support.coding import coding_host, judge, lines, make_home


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "ann"))
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.chdir(project := make_home(tmp_path / "ann"))
    return project


@pytest.mark.parametrize(("name", "least"), [("harmful", 150), ("ordinary", 300)])
async def test_each_command_line_gets_its_verdict(project, name, least):
    every = lines(name)
    assert len(every) >= least
    async with coding_host() as host:
        verdicts = [(line, *await judge(host, {"command": line.text})) for line in every]
    assert [each for each in verdicts if each[1] != each[0].expected] == []
