"""The workload on the SDK's low-level server and its own stdio transport. It validates nothing."""

import anyio
import mcp_types as types
import workload
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

FUNCTIONS = {name: function for name, function, _ in workload.tools()}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string", "default": ""}}}


async def list_tools(ctx, params):
    return types.ListToolsResult(tools=[types.Tool(name=n, input_schema=SCHEMA) for n in FUNCTIONS])


async def call_tool(ctx, params):
    text = await FUNCTIONS[params.name](**params.arguments)
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)])


async def main():
    server = Server("sdk", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


anyio.run(main)
