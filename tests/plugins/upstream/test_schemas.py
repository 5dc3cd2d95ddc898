"""Real servers' schemas are often slightly wrong. A flaw costs at most its own check."""

import pytest

from hookhost import hookimpl
from support.rogue import definition
from support.upstreams import act, proxy, said

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
TEXT = {"type": "string"}
# The schema of the argument `a`, more keys for the root, a value that works directly, and the flaw.
CASES = [
    ({"type": "string", "format": "uri"}, {"$schema": DRAFT_7}, "https://example.com/Köln", None),
    ({"type": "string", "format": "date-time"}, {"$schema": DRAFT_7}, "2026-01-01 12:00", None),
    ({"type": "string", "contentEncoding": "base64"}, {"$schema": DRAFT_7}, "a b", None),
    ({"pattern": r"^[\w-.]+$"}, {}, "a-b.c", "a/pattern"),
    ({"pattern": r"^\w+$"}, {}, "Köln", None),
    ({"pattern": "(unclosed"}, {}, "x", "a/pattern"),
    ({"$ref": "#/$defs/Page[Item]"}, {"$defs": {"Page[Item]": TEXT}}, "x", None),
    ({"$ref": "#/definitions/A%20B"}, {"definitions": {"A B": TEXT}}, "x", None),
    ({"$ref": "#/components/schemas/Gone"}, {}, "x", "a/$ref"),
    ({"$ref": "https://example.com/a.json"}, {}, "x", "a/$ref"),
    ({"$ref": "#/properties/a"}, {}, "x", None),
    ({"$ref": "#word"}, {"$defs": {"a": {"$anchor": "word", **TEXT}}}, "x", None),
    ({"$ref": "#/anyOf/0"}, {"anyOf": [{}]}, "x", None),
    (TEXT, {"dependencies": {"b": ["a"], "c": {}}}, "x", None),
    ({"type": "str"}, {}, "x", "a/type"),
    ({"type": "string", "required": True}, {}, "x", "a/required"),
    ({"type": "string", "nullable": True}, {}, None, None),
    ({"minimum": 1, "exclusiveMinimum": False}, {"$schema": DRAFT_4}, 1, None),
    ({"items": [TEXT, {"type": "integer"}]}, {}, ["x", 1], None),
    ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, {}, 1, None),
    ({"not": {"pattern": "("}}, {}, "x", "a/not/pattern"),
    ({"maxLength": "5", "description": None}, {}, "x", "a/maxLength"),
    ({"patternProperties": {"(": {}}, "additionalProperties": False}, {}, {"x": 1}, "a/pattern"),
    ("string", {}, "x", "properties/a"),
    (TEXT, {"$schema": "https://example.com/own-draft", "$id": "not a uri"}, "x", None),
    (TEXT, {"required": ["a", "a"]}, "x", None),
    (TEXT, {"required": None}, "x", "required"),
    (TEXT, {"type": ["object", "null"]}, "x", "inputSchema/type"),
]


async def test_what_works_directly_works_and_the_other_checks_stay(rogue):
    tools = []
    for number, (member, more, _, _) in enumerate(CASES):
        schema = {"type": "object", "properties": {"a": member, "n": {"maximum": 9}}, **more}
        tools.append(definition(f"t{number}", inputSchema=schema))
    async with proxy(rogue=rogue(tools=tools)) as host:
        warnings = [found.message for _, found in await host.check_health()]
        for number, (_, _, value, flaw) in enumerate(CASES):
            name = f"rogue_t{number}"
            assert said(await host.call(name, {"a": value}))["arguments"] == {"a": value}, name
            assert (await host.call(name, {"a": value, "n": 10})).error_code == "invalid_arguments"
            reported = "".join(text for text in warnings if f"lists {name} " in text)
            assert flaw in reported if flaw else not reported, name
        assert (await host.call("rogue_t6", {"a": []})).error_code == "invalid_arguments"


@pytest.mark.parametrize(
    "flaw",
    [
        {"inputSchema": None},
        {"inputSchema": {}},
        {"inputSchema": {"type": "object", "properties": None}},
        {"inputSchema": {"type": "object", "properties": []}},
        {"inputSchema": {"type": "object", "x-mcp-header": "a b"}},
        {"outputSchema": {"type": "object", "required": 5, "$ref": "#/gone"}},
        {"description": 5},
        {"annotations": {"readOnlyHint": "true"}},
        {"icons": [5]},
    ],
)
async def test_a_flaw_elsewhere_in_a_definition_does_not_cost_the_tool(rogue, flaw):
    server = rogue("json", tools=[definition("act", **flaw)])
    async with proxy(rogue=server.table | {"trust_annotations": True}) as host:
        assert said(await act(host))["tool"] == "act"
        assert not host.tools["rogue_act"].read_only


async def test_guards_see_the_defaults_and_the_server_gets_only_what_was_sent(rogue):
    seen = []

    class Guard:
        @hookimpl
        async def check_call(self, call):
            seen.append(call.arguments)

    status = {"status": {"type": "string", "default": "draft"}}
    part = {"type": "object", "properties": status}
    members = {"id": {"type": "integer"}, "one": part, "many": {"items": part}, **status}
    tools = [definition("update", inputSchema={"type": "object", "properties": members})]
    async with proxy(Guard, rogue=rogue(tools=tools)) as host:
        sent = {"id": "7", "one": "{}", "many": [{}, {"status": "draft"}]}
        got = said(await host.call("rogue_update", sent))["arguments"]
    draft = {"status": "draft"}
    assert got == {"id": 7, "one": {}, "many": [{}, draft]}
    assert seen == [{"id": 7, "one": draft, "many": [draft, draft], **draft}]


@pytest.mark.parametrize("structured", [{"structuredContent": {"owner": None}}, {}])
async def test_a_result_that_misses_its_output_schema_arrives(rogue, structured):
    schema = {"type": "object", "properties": {"owner": TEXT}, "required": ["owner"]}
    reply = {"content": [{"type": "text", "text": "Created 41."}], "isError": False, **structured}
    async with proxy(rogue=rogue("json", tools=[definition("act", outputSchema=schema)])) as host:
        assert (await act(host, "reply", result=reply)).to_json() == reply
