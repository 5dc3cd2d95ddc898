"""Tools from functions and from schemas, and what becomes of their arguments."""

import dataclasses
import enum
import http.server
import json
import threading
from pathlib import Path
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookhost import Call, Content, HookhostError, Result, Tool, hookimpl, tool
from hookhost.testing import call_tool, stub_tool


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


def echo(**properties):
    schema = {"type": "object", "properties": properties}
    return Tool("echo", lambda arguments, call: arguments, input_schema=schema)


def test_a_function_gives_the_name_description_and_schemas():
    @tool(read_only=True)
    def add(a: Annotated[int, "The first."], call: Call, b: int = 2) -> int:
        """Add two numbers."""
        return a + b

    assert add.to_json() == {
        "name": "add",
        "description": "Add two numbers.",
        "annotations": {"readOnlyHint": True},
        "inputSchema": {
            "type": "object",
            "additionalProperties": False,
            "required": ["a"],
            "properties": {
                "a": {"type": "integer", "description": "The first."},
                "b": {"type": "integer", "default": 2},
            },
        },
        "outputSchema": {
            "type": "object",
            "required": ["result"],
            "properties": {"result": {"type": "integer"}},
        },
    }
    result = call_tool([add], "add", {"a": 1})
    assert (result.text, result.structured_content, add(1, None)) == ("3", {"result": 3}, 3)


def test_arguments_arrive_as_their_annotated_types():
    @tool
    async def draw(at: Point, colour: Colour, schema: Path, _tags: list[str]) -> Point:
        assert (colour, schema) == (Colour.RED, Path("a"))
        _tags.append("its own copy")
        return Point(at.x + 1, at.y)

    given = {"at": {"x": "1"}, "colour": "red", "schema": "a", "_tags": []}
    assert call_tool([draw], "draw", given).structured_content == {"x": 2, "y": 0}


@pytest.mark.parametrize(
    ("hint", "value", "text", "structured"),
    [
        (str, "hi", "hi", None),
        (None, None, "", None),
        (Result, Result("as is"), "as is", None),
        (dict[str, int], {"a": 1}, '{"a": 1}', {"a": 1}),
        (list[Point], [Point(1)], '[{"x": 1, "y": 0}]', {"result": [{"x": 1, "y": 0}]}),
        (int | None, None, "null", {"result": None}),
        (Literal["on"], "on", "on", {"result": "on"}),
        (str, "a\ud800", "a\ufffd", None),
    ],
)
def test_return_values_become_results(hint, value, text, structured):
    def give() -> hint:
        return value

    result = call_tool([tool(give)], "give")
    assert (result.is_error, result.text, result.structured_content) == (False, text, structured)


def test_a_result_must_fit_the_output_schema():
    @tool
    def count() -> int:
        return "many"

    assert call_tool([count], "count").error_code == "invalid_output"


@pytest.mark.parametrize(
    ("schema", "sent", "seen"),
    [
        ({"type": "integer"}, "5", 5),
        ({"type": "integer"}, "-12345678901234567890", -12345678901234567890),
        ({"type": "integer"}, 5.0, 5),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "boolean"}, "false", False),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": ["string", "integer"]}, "5", "5"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "5", 5),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, None, None),
        ({"type": "array", "items": {"type": "integer"}}, '["1", 2]', [1, 2]),
        ({"type": "integer", "default": 7}, None, 7),
        ({}, None, None),
        ({"type": "string"}, None, "absent"),
        ({"type": "string", "default": 3}, None, "absent"),
    ],
)
def test_lossless_conversions_are_made_before_the_hooks(schema, sent, seen):
    class Guard:
        @hookimpl
        def check_call(self, call):
            self.saw = call.arguments.get("v", "absent")

    guard = Guard()
    result = call_tool([echo(v=schema), guard], "echo", {"v": sent})
    assert repr(guard.saw) == repr(result.structured_content.get("v", "absent")) == repr(seen)


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        *[("integer", v) for v in ("5.5", "007", " 5", "1_0", "\u0665", "", True, 5.5, "9" * 5000)],
        *[("number", v) for v in ("NaN", "1e999", "0.10000000000000000001")],
        *[("boolean", v) for v in ("yes", 1)],
        ("string", 5),
        ("array", "[NaN]"),
    ],
)
def test_lossy_conversions_are_refused(kind, sent):
    result = call_tool([echo(v={"type": kind})], "echo", {"v": sent})
    assert result.error_code == "invalid_arguments" and "v: " in result.text


def test_errors_are_explained_through_refs_in_bounded_time():
    assert "y: " in call_tool([typed], "typed", {"y": [{"x": "a"}]}).text
    point = {"type": "object", "$defs": {"n": {"type": "integer"}}}
    point["properties"] = {"x": {"$ref": "#/$defs/n"}}
    told = call_tool([Tool("t", print, input_schema=point)], "t", {"x": "a"}).text
    assert 'x: the value is not of type "integer"' in told
    doubling = echo(x={"allOf": [{"$ref": "#"}, {"$ref": "#"}]})
    deep = json.loads('{"x":' * 60 + "1" + "}" * 60)
    assert call_tool([doubling], "echo", deep).error_code == "invalid_arguments"


def test_an_error_does_not_quote_the_value():
    result = call_tool([echo(v={"type": "integer"})], "echo", {"v": "s3cret"})
    assert result.is_error and "s3cret" not in result.text


@pytest.mark.parametrize(
    "arguments",
    [
        [1],
        {1: "a"},
        {"a": object()},
        {"a": float("inf")},
        {"a": 1 << 20_000},
        {"a": [0] * 100_001},
        {"\udc80": 1},
        json.loads('{"a":' * 150 + "1" + "}" * 150),
    ],
    ids=range(8),
)
def test_arguments_must_be_json(arguments):
    assert call_tool([stub_tool("t")], "t", arguments).error_code == "invalid_arguments"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["x", "y", "z"]), inner),
    max_leaves=8,
)


@tool
def typed(x: int | None = None, y: list[Point] | bool = False) -> None:
    pass


@given(st.dictionaries(st.sampled_from(["x", "y", "z"]), JSON))
def test_any_arguments_either_run_or_are_invalid(arguments):
    assert call_tool([typed], "typed", arguments).error_code in (None, "invalid_arguments")


@pytest.mark.parametrize("name", ["", "a.b", "a b", "é", "a" * 65, "a\n"])
def test_names_are_those_that_every_client_takes(name):
    with pytest.raises(HookhostError, match="1 to 64"):
        stub_tool(name)


@pytest.mark.parametrize("schema", [{"type": "array"}, {"type": "object", "required": 3}])
def test_a_bad_schema_names_its_tool(schema):
    with pytest.raises(HookhostError, match="input schema of tool 't'"):
        Tool("t", print, input_schema=schema)


def test_a_ref_is_never_fetched(tmp_path):
    fetched = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fetched.append(self.path)
            self.send_error(404)

    (tmp_path / "s.json").write_text("{}")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for address in (f"http://127.0.0.1:{server.server_port}/s", (tmp_path / "s.json").as_uri()):
            with pytest.raises(HookhostError, match="nothing is fetched"):
                echo(v={"$ref": address})
        server.shutdown()
    assert fetched == []


def test_a_function_that_cannot_be_a_tool_stops_the_start():
    with pytest.raises(HookhostError, match=r"'spread'.*'words'"):
        call_tool([tool(name="spread")(lambda *words: None)], "spread")


def test_a_result_from_outside_cannot_set_our_meta():
    wire = {"content": [{"type": "text", "text": "a"}], "_meta": {"hookhost/audit_id": 1, "k": 2}}
    assert Result.from_json(wire) == Result([Content("a")], meta={"k": 2})


@pytest.mark.parametrize("wire", [None, {"content": "a"}, {"content": [{"type": "image"}]}])
def test_a_malformed_result_is_refused(wire):
    with pytest.raises(ValueError):
        Result.from_json(wire)


@pytest.mark.parametrize(
    "option",
    [{"read_only": "false"}, {"sensitive": 0}, {"timeout": "5"}, {"timeout": float("nan")}],
)
def test_an_option_of_the_wrong_kind_is_refused(option):
    with pytest.raises(HookhostError, match=next(iter(option))):
        Tool("t", print, **option)
