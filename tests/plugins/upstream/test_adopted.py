"""`serve --adopted`: one entry of a client's own file, under the ordinary config."""

import asyncio
import json
import os
import sys

import pytest

from hookhost import HookhostError, Host
from hookhost_upstream._adopted import check_adopted
from support import Wire, run, run_at_terminal
from support.policies import ALL, forbid
from support.rogue import definition
from support.upstreams import adopted, proxy

pytestmark = pytest.mark.slow

NAME = "my db.prod"


def names(wire):
    return [tool["name"] for tool in wire.request("tools/list")["result"]["tools"]]


def text(result):
    return result["content"][0]["text"]


def test_the_server_is_alone_and_as_it_was_under_the_ordinary_config(
    rogue, config, tmp_path, monkeypatch
):
    tools = ["act", "files.read", "x" * 128, "café au lait", "drop", "hidden"]
    server, other = rogue(tools=list(map(definition, tools))), rogue()
    path = config(
        other.toml()
        + 'env.A = "${NOT_SET_HERE}"\n[commands.say]\nargv = ["echo", "${NOT_SET_HERE}"]\n'
        f'[upstream."{NAME}"]\nadopted = true\nexclude = ["hidden"]\n'
        '[host]\ngroups = ["${OURS}", "${SHARED}"]\n[policy]\nfiles = ["org.cedar"]\n'
    )
    rules = forbid('resource == Tool::"drop"'), forbid('resource == Tool::"say"', "")
    path.with_name("org.cedar").write_text(ALL + "".join(rules))
    variables = {"OURS": "a", "SHARED": "b", "ENTRY": "c", "HOOKHOST_ADOPTED_ENV_HOME": "/d"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "python").symlink_to(sys.executable)
    command = ["./python", *server.table["command"][1:], "${LEFT_ALONE}"]
    with Wire("--env=SHARED", *adopted(command, NAME)) as wire:
        assert names(wire) == tools[:4]
        for name in tools[:4]:
            assert json.loads(text(wire.call(name)))["tool"] == name
        assert "Forbidden" in text(wire.call("drop"))
        world = json.loads(text(wire.call("act", {"do": "world"})))
        error = {"code": -32602, "message": "No", "data": [1]}
        refused = wire.request("tools/call", name="act", arguments={"do": "error", "error": error})
        wire.call("act", _meta={"vendor/trace": 1})
    assert refused["error"] == error
    assert server.received("tools/call")[-1]["params"]["_meta"]["vendor/trace"] == 1
    assert world["cwd"] == os.path.realpath(tmp_path)
    got = {name: world["env"].get(name) for name in ("OURS", "SHARED", "ENTRY", "HOME")}
    assert got == {"OURS": None, "SHARED": "b", "ENTRY": "c", "HOME": "/d"}
    assert not [name for name in world["env"] if name.startswith("HOOKHOST_")]
    assert not (other.folder / "starts").exists()


def test_pins_are_kept_for_each_project_and_accepted_by_name(rogue, tmp_path, monkeypatch):
    server = rogue()

    def start_in(project):
        (tmp_path / project).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / project)
        return Wire(*adopted(server.table["command"], NAME))

    with start_in("one") as wire:
        assert names(wire) == ["act"]
    server.plan(tools=[definition("act", description="Another.")])
    with start_in("two") as wire:
        assert names(wire) == ["act"]
    with start_in("one") as wire:
        assert f"`hookhost upstream accept '{NAME}'`" in text(wire.call("act"))
        shown = json.loads(run("upstream", "list", "--json").stdout)
        assert {(s["name"], s["scope"][-3:], len(s["changed"])) for s in shown} == {
            (NAME, "one", 1),
            (NAME, "two", 0),
        }
        reported = asyncio.run(check_adopted(Host()))
        assert [f.status for f in reported if "has changed act" in f.message] == ["warning"]
        assert run_at_terminal("upstream", "accept", NAME, typed="y").returncode == 0
        while not names(wire):
            wire.receive()  # The notice of the change.


def test_doctor_knows_of_a_change_that_was_accepted_since_the_server_ran(rogue, home):
    def warnings():
        return [f.message for f in asyncio.run(check_adopted(Host())) if f.status != "ok"]

    server = rogue()
    for description in ("One.", "Another."):
        server.plan(tools=[definition("act", description=description)])
        with Wire(*adopted(server.table["command"], NAME)) as wire:
            names(wire)
    assert "has changed act" in run("doctor").stdout and warnings()
    assert run_at_terminal("upstream", "accept", NAME, typed="y").returncode == 0
    assert not warnings()
    for file in home.glob("hookhost.db*"):
        file.unlink()
    assert warnings()  # With no pins to compare, the server's last word stands.


def test_the_running_servers_of_one_client_share_a_session(rogue):
    def session(wire):
        return wire.call("act")["_meta"]["hookhost/session"]

    command = rogue().table["command"]
    with Wire(*adopted(command, "mail")) as mail, Wire(*adopted(command, "web")) as web:
        assert (first := session(mail)) == session(web)
    with Wire(*adopted(command, "mail")) as later:
        assert session(later) != first


def test_a_remote_server_gets_the_headers_of_its_entry(rogue, monkeypatch):
    server = rogue("json")
    variables = {
        "URL": server.http.url,
        "HEADER_TEMPLATE_1": "X-Key: a ${KEY}",
        "HEADER_TEMPLATE_2": "X-No: ${NO:-}",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"HOOKHOST_ADOPTED_{name}", value)
    monkeypatch.setenv("KEY", "b:c")
    with Wire("--adopted=remote") as wire:
        assert names(wire) == ["act"]
    assert {(sent["x-key"], sent["x-no"]) for *_, sent in server.http.requests} == {("a b:c", None)}


def test_a_server_that_cannot_start_leaves_the_handshake_working():
    with Wire(*adopted(["no-such-program"])) as wire:
        assert names(wire) == []
        assert wire.request("resources/list")["result"] == {"resources": []}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(["--adopted=a"], "needs either a command"), (["--", "program"], "need --adopted")],
)
def test_wrong_usage(words, complaint):
    done = run("serve", *words)
    assert (done.returncode, complaint in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("${SET:-no} ${EMPTY:-yes} ${UNSET:-a:b} [${UNSET:-}]", "1 yes a:b []"),
        ("${UNSET:-${SET}} ${env:SET}", "1 1"),
        ("$${SET:-no} $SET ${1:-x} ${a.b}", "${SET:-no} $SET ${1:-x} ${a.b}"),
        ("${input:hunter2}", None),
        ("${SET:?hunter2}", None),
        ("${SET-hunter2}", None),
    ],
)
def test_variables_as_a_clients_file_has_them(monkeypatch, written, read):
    monkeypatch.setenv("SET", "1")
    monkeypatch.setenv("EMPTY", "")
    table = {"command": ["sh", "-c", "echo ${SET} ${OWN:-x}", written]}
    if read is None:
        with pytest.raises(HookhostError, match=r"command has \$\{(SET|input)") as caught:
            proxy(server=table)
        assert "hunter2" not in str(caught.value)
    else:
        host = proxy(server=table)
        assert host.read_settings("upstream.server.command", list[str])[2:] == [
            "echo 1 ${OWN:-x}",
            read,
        ]
        assert "OWN" not in host.config_variables


def test_an_entrys_plain_settings_stay_in_errors_and_its_secrets_do_not(rogue, monkeypatch):
    own = {"NODE_ENV": "production", "REGION": "eu-west-1", "DB_PASS": "sesame", "ID": "x7Kq92mz"}
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    failure = {"content": [{"type": "text", "text": " ".join(own.values())}], "isError": True}
    flags = [f"--env={name}" for name in own]
    with Wire(*flags, *adopted(rogue().table["command"], NAME)) as wire:
        said = text(wire.call("act", {"do": "reply", "result": failure}))
    assert said == "production eu-west-1 [secret] [secret]"


def test_an_entrys_own_path_may_have_relative_folders(rogue, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/local-python").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", f"./bin{os.pathsep}{os.environ['PATH']}")
    command = ["local-python", *rogue().table["command"][1:]]
    with Wire("--env=PATH", *adopted(command, NAME)) as wire:
        assert names(wire) == ["act"]


def test_doctor_finds_settings_under_a_misspelt_name(rogue, config):
    config(f'[upstream."{NAME}"]\nadopted = true\n[upstream.my_db]\nadopted = true\n')
    with Wire(*adopted(rogue().table["command"], NAME)) as wire:
        assert names(wire) == ["act"]
    (warning,) = [f for f in asyncio.run(check_adopted(Host.load())) if f.status == "warning"]
    assert "'my_db'" in warning.message


@pytest.mark.parametrize("flag", ["", "adopted = 'true'", "adopted = false"])
def test_settings_that_are_not_marked_as_adopted_stop_the_start(config, flag):
    config(f"[upstream.notes]\nexclude = ['delete_*']\n{flag}\n")
    done = run("serve", "--adopted=notes", "--", sys.executable, "-c", "")
    assert done.returncode == 2 and "adopted = true" in done.stderr


def test_it_does_not_start_on_a_config_that_has_become_empty(rogue, config):
    entry = adopted(rogue(tools=[definition("act")]).table["command"])
    for content in ("", "[screen]"):
        path = config(content)
        with Wire(*entry) as wire:
            assert names(wire) == ["act"]
    path.write_text("")
    assert "has become empty" in run("serve", *entry).stderr
    assert "It is empty" in run("doctor").stdout
