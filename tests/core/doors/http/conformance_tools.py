"""The tools that the conformance suite asks a server to have."""

import asyncio

from hookhost import Call, Result, Tool, ToolError, hookimpl, tool

IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://embedded-resource", "mimeType": "text/plain", "text": "Embedded."},
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def returning(name, *content, **options):
    return Tool(name, lambda arguments, call: Result(content), description="A result.", **options)


def asking(name, /, **fields):
    async def ask(arguments, call):
        form = {"type": "object", "properties": fields}
        answer = await call.ask(arguments.get("message", "Fill this in."), form)
        return f"Elicitation completed: action={answer.action}, content={dict(answer.content)}"

    return Tool(name, ask, description="A question.")


def text(**keywords):
    return {"type": "string", **keywords}


@tool
def test_error_handling() -> str:
    """Always fail."""
    raise ToolError("This tool always fails.")


@tool
async def test_tool_with_progress(call: Call) -> str:
    """Report progress three times."""
    for done in (0, 50, 100):
        call.progress(done, 100)
        await asyncio.sleep(0.1)
    return "Done."


@hookimpl
def register_tools():
    options = ["option1", "option2"]
    titled = [{"const": f"value{n}", "title": f"Value {n}"} for n in (1, 2)]
    return [
        returning("test_simple_text", "Plain text."),
        returning("test_image_content", IMAGE),
        returning("test_audio_content", AUDIO),
        returning("test_embedded_resource", RESOURCE),
        returning("test_multiple_content_types", "Several kinds:", IMAGE, RESOURCE),
        returning("json_schema_2020_12_tool", "Accepted.", input_schema=SCHEMA),
        test_error_handling,
        test_tool_with_progress,
        asking("test_elicitation", username=text(), email=text()),
        asking(
            "test_elicitation_sep1034_defaults",
            name=text(default="John Doe"),
            age={"type": "integer", "default": 30},
            score={"type": "number", "default": 95.5},
            status=text(enum=["active", "inactive", "pending"], default="active"),
            verified={"type": "boolean", "default": True},
        ),
        asking(
            "test_elicitation_sep1330_enums",
            untitledSingle=text(enum=options),
            titledSingle=text(oneOf=titled),
            legacyEnum=text(enum=["opt1", "opt2"], enumNames=["One", "Two"]),
            untitledMulti={"type": "array", "items": text(enum=options)},
            titledMulti={"type": "array", "items": {"anyOf": titled}},
        ),
    ]
