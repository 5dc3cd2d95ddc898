"""The server behind each proxy: one tool over streamable HTTP, answered with the least work.

It prints its port. It speaks MCP 2025-11-25.
"""

import asyncio
import contextlib
import json
import re

INFO = {"name": "upstream", "version": "1"}
TOOL = {
    "name": "echo",
    "description": "Return the text.",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}


def result_of(method, params):
    match method:
        case "tools/call":
            return {"content": [{"type": "text", "text": params["arguments"]["text"]}]}
        case "tools/list":
            return {"tools": [TOOL]}
        case "initialize":
            version = params["protocolVersion"]
            return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": INFO}
        case "ping":
            return {}
    return None


def answer(head, body):
    if not head.startswith(b"POST"):
        return b"405 Method Not Allowed", b""
    if "id" not in (request := json.loads(body)):
        return b"202 Accepted", b""
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if (result := result_of(request["method"], request.get("params"))) is None:
        reply["error"] = {"code": -32601, "message": "Method not found"}
    else:
        reply["result"] = result
    return b"200 OK", json.dumps(reply).encode()


async def serve(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"(?i)content-length: (\d+)", head)
            status, body = answer(head, await reader.readexactly(int(length[1]) if length else 0))
            headers = b"Content-Type: application/json\r\nContent-Length: %d" % len(body)
            writer.write(b"HTTP/1.1 %b\r\n%b\r\n\r\n%b" % (status, headers, body))


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
