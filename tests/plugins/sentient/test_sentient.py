"""The CLEO tools, through a child process that replays the real CLI."""

import json
import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hookhost import HookhostError, Host, handle_tool_call, hookimpl
from hookhost.testing import call_tool, make_host
from hookhost_sentient import Sentient
from hookhost_sentient._cleo import first_answer
from support import BIN, Wire, sdk_client
from support.cleo import VERSIONS, ReplayedCleo

NAMES = [f"cleo_sentient_{name}" for name in ("status", "propose_list", "propose_enable")]
STATUS, LIST, ENABLE = NAMES
both_versions = pytest.mark.parametrize("cleo", VERSIONS, indirect=True)


@pytest.fixture
def cleo(request, tmp_path, monkeypatch):
    replayed = ReplayedCleo(tmp_path, monkeypatch, getattr(request, "param", VERSIONS[0]))
    monkeypatch.chdir(replayed.project)
    return replayed


@pytest.fixture
def no_cleo(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))


def call(tool, arguments=None, **settings):
    return call_tool([Sentient], tool, arguments, config={"sentient": settings})


def answer(**data):
    return json.dumps({"success": True, "data": data})


@both_versions
def test_status_has_daemon_kill_switch_and_tier2(cleo):
    cleo.play("status_kill_switch_on")
    cleo.play("summary_tier2_on")
    result = call(STATUS)
    state = result.structured_content
    assert (state["running"], state["killSwitch"], state["tier2Enabled"]) == (False, True, True)
    assert state["projectRoot"] == str(cleo.project)
    assert json.loads(result.text) == state


def test_half_a_status_is_an_error(cleo):
    cleo.play("summary_fresh", stdout=answer())
    assert call(STATUS).error_code == "cleo_failed"


@both_versions
def test_the_list_is_sorted_before_it_is_cut(cleo):
    found = call(LIST, {"limit": "8"}).structured_content
    assert [int(p["id"][1:]) for p in found["proposals"]] == [11, 5, 12, 7, 9, 1, 2, 3]
    assert found["total"] == 12 and found["proposals"][0]["weight"] == 1
    assert "請求書" in found["proposals"][6]["description"]


@both_versions
def test_no_proposals_is_a_success(cleo):
    cleo.play("tasks_list_empty_verbose")
    assert call(LIST).structured_content["proposals"] == []


def test_odd_weights_count_as_zero_and_twenty_are_listed(cleo):
    weights = ['"9"', "true", "NaN", "null", "-1", "0.1"]
    notes = [["a note", f'{{"kind": "proposal-meta", "weight": {w}}}'] for w in weights]
    tasks = [{"id": n, "notes": note} for n, note in enumerate([*notes, *[None] * 20])]
    cleo.play("tasks_list_twelve_all_verbose", stdout=answer(tasks=tasks))
    listed = [p["id"] for p in call(LIST).structured_content["proposals"]]
    assert listed == [5, 0, 1, 2, 3, *range(6, 21)]
    assert call(LIST, {"limit": 0}).error_code == "invalid_arguments"


@both_versions
def test_enable_passes_the_gate_first(cleo):
    assert call(STATUS).structured_content["tier2Enabled"] is False
    result = call(ENABLE).structured_content
    assert result["tier2Enabled"] is True and "warning" not in result
    assert [run["verb"] for run in cleo.calls[2:4]] == [
        "memory doctor --assert-clean --json",
        "sentient propose enable --json",
    ]
    assert call(STATUS).structured_content["tier2Enabled"] is True


@both_versions
@pytest.mark.parametrize(
    ("scenario", "remedy", "useless"),
    [
        ("doctor_noise", "cleo memory verify <id>", "memory sweep"),
        ("doctor_sweep_pending", "cleo memory sweep --approve <runId>", "memory verify"),
    ],
)
def test_a_failed_gate_gives_the_remedy_for_its_cause(cleo, scenario, remedy, useless):
    cleo.play(scenario)
    result = call(ENABLE)
    assert result.is_error and result.error_code == "E_M7_GATE_FAILED"
    assert "E_M7_GATE_FAILED" in result.text and remedy in result.text
    assert useless not in result.text
    assert not cleo.enabled


@both_versions
def test_a_crash_of_the_gate_is_an_ordinary_error(cleo):
    cleo.play("doctor_outside_project")
    result = call(ENABLE)
    assert result.error_code == "cleo_failed" and "Not inside a CLEO project" in result.text
    assert not cleo.enabled


@pytest.mark.parametrize(
    "changes",
    [
        {"exit_code": 1},
        {"exit_code": 100},
        {"stdout": "clean\n"},
        {"stdout": answer(isClean=False)},
        {"stdout": answer(isClean="true")},
        {"stdout": '{"success": false, "data": {"isClean": true}}'},
    ],
)
def test_only_a_clear_yes_opens_the_gate(cleo, changes):
    cleo.play("doctor_clean", **changes)
    assert call(ENABLE).is_error and not cleo.enabled


def test_a_gate_that_times_out_enables_nothing(cleo):
    cleo.play("doctor_clean", delay=60)
    assert call(ENABLE, timeout=0.2).error_code == "timeout"
    assert not cleo.enabled


def test_a_failed_enable_is_an_error(cleo):
    cleo.play("enable_write_failure", verb="sentient propose enable --json")
    assert "E_SENTIENT_PROPOSE_ENABLE" in call(ENABLE).text
    cleo.play("enable_success", stdout=answer(tier2Enabled=False))
    assert call(ENABLE).is_error


@both_versions
def test_enable_warns_of_the_kill_switch(cleo):
    cleo.play("status_kill_switch_on")
    result = call(ENABLE)
    assert not result.is_error and "cleo sentient resume" in result.structured_content["warning"]
    cleo.play("status_fresh", stdout="", exit_code=1)
    result = call(ENABLE)
    assert not result.is_error and "could not be read" in result.text


def test_cleo_runs_in_the_projects_root_and_is_not_redirected(cleo, tmp_path, monkeypatch):
    (cleo.project / "src/deep/.cleo").mkdir(parents=True)
    (tmp_path / "link").symlink_to(cleo.project / "src/deep")
    monkeypatch.chdir(tmp_path)
    for name in ("CLEO_ROOT", "CLEO_PROJECT_ROOT", "CLEO_DIR", "CLEO_WORKTREE_ROOT"):
        monkeypatch.setenv(name, str(tmp_path))
    assert not call(LIST, {"projectRoot": "link"}).is_error
    assert not call(LIST, project_root=str(cleo.project)).is_error
    assert not call(LIST, {"projectRoot": "src"}, project_root=str(cleo.project)).is_error
    assert [(run["cwd"], run["env"]) for run in cleo.calls] == [(str(cleo.project), [])] * 3


@pytest.mark.parametrize("tool", NAMES)
def test_a_wrong_root_runs_nothing(cleo, tmp_path, tool):
    (tmp_path / "stray/.cleo").mkdir(parents=True)
    (cleo.project / "worktree").mkdir()
    (cleo.project / "worktree/.git").write_text("gitdir: elsewhere")
    wrong = ["../stray", "missing", "worktree", ".cleo/project-info.json", "/", "", "a\0", "~\0"]
    for root in [*wrong, "x" * 4000]:
        assert call(tool, {"projectRoot": root}).error_code == "invalid_arguments", root
    assert cleo.calls == []


def test_the_home_folder_is_no_project(cleo, monkeypatch):
    monkeypatch.setenv("HOME", str(cleo.project))
    assert call(STATUS).error_code == "invalid_arguments"


def test_roots_confine_the_project(cleo, tmp_path):
    inner = cleo.project / "inner"
    inner.mkdir()
    (inner / "out").symlink_to(cleo.project)
    (inner / "loop").symlink_to("loop")
    for root in ("inner", "inner/out", "inner/..", "inner/loop/../out", "/no/such"):
        assert call(LIST, {"projectRoot": root}, roots=[str(inner)]).error_code == "denied", root
    assert call(LIST, roots=[]).error_code == "denied"
    assert cleo.calls == []
    assert not call(LIST, roots=[str(tmp_path)]).is_error


def test_the_project_is_noted_for_the_receipt(cleo):
    notes = {}

    class Watch:
        @hookimpl
        def after_call(self, call):
            notes.update(call.notes)

    call_tool([Sentient, Watch], LIST)
    assert notes == {"cleo_project": str(cleo.project)}


async def test_a_relative_command_starts_from_the_config(cleo, config, no_cleo):
    config('[sentient]\ncommand = "../cleo-bin/cleo"')
    assert not (await handle_tool_call(LIST, {"projectRoot": str(cleo.project)})).is_error


def test_the_command_may_have_arguments(cleo):
    assert not call(LIST, command=["sh", str(cleo.bin / "cleo")]).is_error


@pytest.mark.parametrize("settings", [{"command": ""}, {"command": []}, {"timeout": 0}])
def test_bad_settings_stop_the_start(settings):
    with pytest.raises(HookhostError, match=next(iter(settings))):
        call(LIST, **settings)


async def test_without_cleo_the_tools_are_left_out_but_rules_may_name_them(no_cleo):
    class Guard:
        @hookimpl
        def guarded_tools(self):
            return [ENABLE]

    async with make_host(Sentient, Guard) as host:
        assert not host.tools
        assert await host.plugins["sentient"].check_health() == []
    async with make_host(Sentient, config={"sentient": {"project_root": "/"}}) as host:
        assert list(host.tools) == NAMES
        assert [f.status for f in await host.plugins["sentient"].check_health()] == ["problem"] * 2


@both_versions
async def test_with_cleo_the_tools_need_no_config(cleo):
    async with Host.load() as host:
        assert [host.tools[name].read_only for name in NAMES] == [True, True, False]
        [finding] = await host.plugins["sentient"].check_health()
    assert finding.status == "ok" and f"cleo {cleo.version} at" in finding.message


def test_cleo_mcp_server_starts_without_cleo_and_says_how_to_fix_it(no_cleo):
    with Wire(command=[str(BIN / "cleo-mcp-server")]) as wire:
        for name in NAMES:
            result = wire.call(name)
            assert result["isError"] and "[sentient] command" in result["content"][0]["text"]


async def test_cleo_mcp_server_has_just_three_tools_and_every_hook(cleo, config, install_plugin):
    config('[commands.other]\nargv = ["true"]')
    source = """
        from hookhost import Denied, hookimpl

        @hookimpl
        def check_call(call):
            if not call.read_only:
                raise Denied("Frozen.")
    """
    install_plugin("freeze", source)
    async with sdk_client("handshake", command=BIN / "cleo-mcp-server") as client:
        assert sorted(tool.name for tool in (await client.list_tools()).tools) == sorted(NAMES)
        assert (await client.call_tool(LIST, {"limit": 1})).structured_content["total"] == 12
        assert (await client.call_tool(ENABLE, {})).is_error
    assert not cleo.enabled


@given(st.lists(st.sampled_from(["{", "}", "[", "1", '"', "\r", "\n", "\u2028", " ", "warn"])))
def test_the_first_answer_is_found_among_noise(noise):
    first = {"success": True, "data": "a\u2028b"}
    lines = ["".join(noise), json.dumps(first, ensure_ascii=False), '{"success": false}']
    assert first_answer("\r\n".join(lines)) == first


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "weight", "notes", "labels", "status"]), inner)
        | inner.map(json.dumps)
    ),
    max_leaves=8,
)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(tasks=st.lists(JSON, max_size=3) | JSON)
def test_any_list_of_tasks_is_an_answer_or_cleos_fault(cleo, tasks):
    cleo.play("tasks_list_empty_verbose", stdout=answer(tasks=tasks))
    result = call(LIST)
    assert result.error_code in (None, "cleo_failed"), result.text


@pytest.mark.skipif(not shutil.which("cleo"), reason="needs the real cleo on PATH")
def test_the_real_cleo(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("CLEO_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "real").mkdir()
    monkeypatch.chdir(tmp_path / "real")
    for command in (["git", "init"], ["cleo", "init"]):
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    assert call(STATUS).structured_content["tier2Enabled"] is False
    assert call(LIST).structured_content["proposals"] == []
    assert not call(ENABLE).is_error
    assert call(STATUS).structured_content["tier2Enabled"] is True
