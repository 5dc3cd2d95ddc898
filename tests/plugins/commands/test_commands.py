"""Programs as tools, with a real child that prints what it was given."""

import json
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hookhost import HookhostError, Host
from hookhost.testing import call_tool
from hookhost_commands import Commands
from hookhost_commands._definition import Placeholder, parse

ECHO = ["sh", "-c", 'for a; do printf "%s\\0" "$a"; done; echo', "sh"]
TEXT = {"type": "string"}
MAYBE = {"type": "string", "optional": True}
TEXTS = {"type": "array", "items": TEXT}


def call(values=None, **command):
    return call_tool([Commands], "t", values, config={"commands": {"t": command}})


def script(text, **command):
    return call(argv=["sh", "-c", text], **command)


def received(argv, args, values):
    result = call(values, argv=[*ECHO, *argv], args=args)
    return result.error_code or result.text.split("\0")[:-1]


@pytest.mark.parametrize(
    ("argv", "spec", "value", "wanted"),
    [
        (["{a}"], TEXT, "a b; $HOME `id` * {a} ${X}\né", ["a b; $HOME `id` * {a} ${X}\né"]),
        (["{a}"], TEXT, "", [""]),
        (["{a}"], TEXT, "a\0b", "invalid_arguments"),
        (["{a}"], TEXT, None, "invalid_arguments"),
        (["{a}"], {"type": "integer", "default": 10}, None, ["10"]),
        (["{a}"], {"type": "integer"}, "-5", ["-5"]),
        (["{a}"], {"type": "integer", "minimum": 1}, 0, "invalid_arguments"),
        (["{a}"], {"type": "boolean"}, False, ["false"]),
        (["{a}"], {"type": "object"}, {"k": ["é"]}, ['{"k": ["é"]}']),
        (["{a}"], {"type": "boolean", "flag": "-v"}, True, ["-v"]),
        (["{a}"], {"type": "boolean", "flag": "-v"}, None, []),
        (["--by={a}", "x"], MAYBE, None, ["x"]),
        ([["-m", "{a}"], "x"], MAYBE, None, ["x"]),
        ([["-m", "{a}"], "x"], MAYBE, "3", ["-m", "3", "x"]),
        (["{a}"], TEXTS, ["x y", "z"], ["x y", "z"]),
        ([["-e", "{a}"]], TEXTS, ["x", "y"], ["-e", "x", "-e", "y"]),
        ([["-e", "{a}"]], TEXTS, [], []),
        (["s@{{{a}}}", '{"k":{"v":{a}}}'], TEXT, "2", ["s@{2}", '{"k":{"v":2}}']),
        (["{a}"], TEXT, "--output=x", "invalid_arguments"),
        (["{a}"], TEXTS, ["fine", "-x"], "invalid_arguments"),
        (["-{a}"], TEXT, "-exec", "invalid_arguments"),
        (["{a}-x"], TEXT, "", "invalid_arguments"),
        (["{a}", "--"], TEXT, "-x", "invalid_arguments"),
        (["--", "{a}"], TEXT, "-x", ["--", "-x"]),
        (["--by={a}"], TEXT, "-x", ["--by=-x"]),
        (["{a}"], {**TEXT, "allow_dash": True}, "-x", ["-x"]),
        (["{a}"], {"enum": ["-l", "-a"]}, "-a", ["-a"]),
    ],
)
def test_what_the_program_receives(argv, spec, value, wanted):
    assert received(argv, {"a": spec}, {"a": value}) == wanted


@pytest.mark.parametrize(
    ("argv", "first", "value"),
    [
        (["{a}{b}"], TEXT, ""),
        ([["--", "{a}"], "{b}"], MAYBE, None),
        (["{a}", "{b}"], {**TEXT, "allow_dash": True}, "--"),
    ],
)
def test_one_value_cannot_make_another_an_option(argv, first, value):
    assert received(argv, {"a": first, "b": TEXT}, {"a": value, "b": "-x"}) == "invalid_arguments"


def test_braces_around_anything_but_a_name_are_text():
    same = ["{}", "{a: .b}", "{{.Names}}", "HEAD@{1}", '{"a":{"b":1}}']
    assert received([*same, "{{print}}", "$${X}"], {}, {}) == [*same, "{print}", "${X}"]


@given(st.text("{}$a- .", max_size=30))
def test_parsing_drops_only_braces(template):
    parts = [part.name if isinstance(part, Placeholder) else part for part in parse(template)]
    assert re.sub("[{}]", "", "".join(parts)) == re.sub("[{}]", "", template)


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["{a}", "{b}", "x", "="]), min_size=1), *[st.text("-x{a} ")] * 2)
def test_values_never_make_an_option_or_a_second_argument(parts, a, b):
    template = "".join(parts)
    values = {name: value for name, value in {"a": a, "b": b}.items() if f"{{{name}}}" in parts}
    wanted = "".join(values.get(part.strip("{}"), part) for part in parts)
    found = received([template], dict.fromkeys(values, TEXT), values)
    assert found == ("invalid_arguments" if wanted.startswith("-") else [wanted])


def test_an_unknown_argument_is_refused():
    assert received([], {}, {"extra": 1}) == "invalid_arguments"


def test_folder_environment_and_input(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    result = call(
        {"text": "-é\n", "folder": str(tmp_path)},
        argv=["sh", "-c", 'pwd -P; echo "$A,$B,$C,$TOKEN"; cat'],
        cwd="{folder}",
        env={"A": "${TOKEN}", "B": "{folder}", "C": "x{gone}"},
        stdin="{text}",
        args={"text": TEXT, "folder": TEXT, "gone": MAYBE},
    )
    assert result.text == f"{tmp_path.resolve()}\nsecret,{tmp_path},,\n-é\n"


async def test_relative_paths_start_from_the_config(home, config):
    (home / "bin").mkdir()
    (home / "bin/where").write_text("#!/bin/sh\npwd -P\n")
    (home / "bin/where").chmod(0o755)
    config('[commands.t]\nargv = ["bin/where"]\ncwd = "bin"')
    async with Host.load() as host:
        assert (await host.call("t")).text == f"{home.resolve()}/bin\n"


def test_a_confined_path_stays_inside(tmp_path):
    root = tmp_path.resolve() / "root"
    root.mkdir()
    (root / "out").symlink_to(tmp_path)
    (root / "dangling").symlink_to(tmp_path / "new")
    (root / "loop").symlink_to("loop")
    (root / "in").symlink_to("file")
    args = {"a": {**TEXTS, "within": str(root)}}
    inside = received(["{a}"], args, {"a": ["in", "-x", str(root / "new"), "."]})
    assert inside == [f"{root}/file", f"{root}/-x", f"{root}/new", str(root)]
    for path in ["..", "../root2", "/", "out/x", "dangling", "loop/../out", "a\0", "a/" * 3000]:
        assert received(["{a}"], args, {"a": ["file", path]}) == "invalid_arguments", path


def test_exit_codes():
    failed = script("echo out; echo err >&2; exit 3")
    assert failed.is_error
    assert re.search("status 3.*out.*err", failed.text, re.DOTALL)
    accepted = script("echo out; echo err >&2; exit 3", exit_codes=[3])
    assert not accepted.is_error
    assert accepted.content[0].text == "out\n"
    assert "err" in accepted.content[1].text and "status 3" in accepted.text
    assert "signal 9" in script("kill -9 $$").text
    assert "no output" in script("true").text


@pytest.mark.parametrize(
    ("printed", "wanted"),
    [('{"a": 1}', {"a": 1}), ("\ufeff[1]\r\n", {"result": [1]}), ("null", {"result": None})],
)
def test_json_output_is_structured(printed, wanted):
    assert call(argv=["cat"], stdin=printed, output="json").structured_content == wanted


@pytest.mark.parametrize("printed", ["", "oops", "1 2", "[" * 200 + "]" * 200, "1" * 500])
def test_output_that_is_not_whole_json_is_an_error(printed):
    result = call(argv=["cat"], stdin=printed, output="json", max_output=450)
    assert result.error_code == "invalid_output"


def test_cut_output_says_so():
    result = script("printf aaaaébbbb", max_output=5)
    assert not result.is_error
    assert result.content[0].text == "aa\n[... 5 bytes left out ...]\nbbb"
    assert "cut at 5 bytes; 5 more" in result.text and "commands.t.max_output" in result.text


def test_only_the_commands_own_timeout_applies():
    assert "within 0.1 s" in script("sleep 60", timeout=0.1).text
    config = {"host": {"tool_timeout": 0.01}, "commands": {"t": {"argv": ["sleep", "0.2"]}}}
    assert not call_tool([Commands], "t", config=config).is_error


async def test_a_missing_program_fails_its_calls_and_the_health_check():
    commands = {"t": {"argv": ["no-such-program"], "cwd": "/no/such"}, "u": {"argv": ECHO}}
    async with Host([Commands], config={"commands": commands}) as host:
        result = await host.call("t")
        findings = list(host.plugins["commands"].check_health())
    assert result.error_code == "program_not_found"
    assert "Looked in" in result.text and "commands.t.argv[0]" in result.text
    assert [finding.status for finding in findings] == ["problem", "problem", "ok"]
    assert "commands.t.argv[0]" in findings[0].fix and "/no/such" in findings[1].message


async def test_the_listing_is_plain_json_schema():
    args = {"a": {**TEXT, "within": "."}, "b": MAYBE, "c": {"type": "boolean", "flag": "-c"}}
    command = {"argv": [sys.executable, "{a}{b}{c}"], "args": args, "description": "Hi."}
    config = {"commands": {"t": {**command, "read_only": True, "sensitive": True}}}
    async with Host([Commands], config=config) as host:
        tool = host.tools["t"]
    assert tool.read_only and tool.sensitive and tool.description == "Hi."
    assert json.loads(json.dumps(tool.input_schema)) == {
        "type": "object",
        "properties": {"a": TEXT, "b": TEXT, "c": {"type": "boolean", "default": False}},
        "required": ["a"],
        "additionalProperties": False,
    }


def one(spec):
    return {"argv": ["x", "{a}"], "args": {"a": spec}}


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ({"argv": []}, "start with a program"),
        ({"argv": "git log"}, "must be a list"),
        ({"argv": ["{a}"], "args": {"a": TEXT}}, "no argument may choose"),
        ({"argv": ["x", "{typo}"]}, "{typo} names no argument"),
        ({"argv": ["x"], "env": {"PATH": "{a}"}, "args": {"a": TEXT}}, "choose the program"),
        ({"argv": ["x", "{a}"], "args": {"a": TEXT | {"maximum": 3}}}, "bounds only the type"),
        ({"argv": ["x"], "args": {"a": TEXT}}, "never used"),
        ({"argv": ["x"], "timeout": 0}, "above 0"),
        ({"argv": ["x"], "exit_codes": []}, "at least one"),
        ({"argv": ["x"], "env": {"A=B": ""}}, "under env"),
        ({"argv": ["x"], "stdin": "{a}", "args": {"a": TEXTS}}, "only stand in argv"),
        ({"argv": ["x", "{a}{b}"], "args": {"a": TEXTS, "b": TEXTS}}, "two lists"),
        (one({**TEXT, "withn": "."}), "Did you mean args.a.within"),
        (one({"type": "array", "items": {**TEXT, "within": "."}}), "Did you mean args.a.within"),
        (one({**TEXT, "allow_dash": "false"}), "must be a boolean"),
        (one({"type": "str"}), "needs a type"),
        (one({"type": "array"}), "needs items"),
        (one({**TEXT, "flag": "-x"}), "for booleans"),
        (one({"type": "integer", "within": "."}), "needs a string"),
        (one({"type": "integer", "default": 0, "minimum": 1}), "default breaks"),
        (one({**TEXT, "pattern": "("}), "not valid"),
    ],
)
def test_a_mistake_stops_the_start(command, said):
    with pytest.raises(HookhostError, match=r"commands\.t|'t'") as caught:
        call(**command)
    assert said in str(caught.value)
