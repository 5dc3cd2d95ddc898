"""An upstream with the resources, prompts, logging and sampling that the suite wants."""

import asyncio
import warnings

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
TOOLS = ["test_tool_with_logging", "test_sampling"]
RESOURCES = ["test://static-text", "test://static-binary", "test://watched-resource"]


def text(words):
    return {"type": "text", "text": words}


PROMPTS = {
    "test_simple_prompt": lambda: [text("A prompt.")],
    "test_prompt_with_arguments": lambda arg1, arg2: [text(f"Got {arg1} and {arg2}.")],
    "test_prompt_with_image": lambda: [IMAGE, text("What is this?")],
    "test_prompt_with_embedded_resource": lambda resourceUri: [
        {"type": "resource", "resource": {"uri": resourceUri, "text": "Embedded."}}
    ],
}


def always(**result):
    async def answer(ctx, params):
        return result

    return answer


async def call_tool(ctx, params):
    if params.name == "test_sampling":
        question = types.SamplingMessage(role="user", content=text(params.arguments["prompt"]))
        answer = await ctx.session.create_message([question], max_tokens=100)
        return {"content": [text(f"LLM response: {answer.content.text}")]}
    for step in ("started", "working", "done"):
        await ctx.session.send_log_message("info", step)
    return {"content": [text("Logged.")]}


async def read_resource(ctx, params):
    binary = {"mimeType": "image/png", "blob": IMAGE["data"]}
    plain = {"mimeType": "text/plain", "text": f"This is {params.uri}."}
    return {"contents": [{"uri": params.uri, **(binary if "binary" in params.uri else plain)}]}


async def get_prompt(ctx, params):
    blocks = PROMPTS[params.name](**params.arguments or {})
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


async def main():
    about = {"description": "For the suite."}
    tools = [{"name": name, "inputSchema": {"type": "object"}, **about} for name in TOOLS]
    template = {"uriTemplate": "test://template/{id}/data", "name": "data", **about}
    server = Server(
        "conformance",
        on_list_tools=always(tools=tools),
        on_call_tool=call_tool,
        on_list_resources=always(resources=[{"uri": u, "name": u, **about} for u in RESOURCES]),
        on_list_resource_templates=always(resourceTemplates=[template]),
        on_read_resource=read_resource,
        on_subscribe_resource=always(),
        on_unsubscribe_resource=always(),
        on_list_prompts=always(prompts=[{"name": name, **about} for name in PROMPTS]),
        on_get_prompt=get_prompt,
        on_completion=always(completion={"values": ["paris", "park"]}),
        on_set_logging_level=always(),
    )
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


warnings.simplefilter("ignore")  # The SDK calls logging and sampling deprecated.
asyncio.run(main())
