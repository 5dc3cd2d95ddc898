"""An MCP server that lists one tool, with the description that it is given."""

import json
import sys

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "small", "version": "1"},
    },
    "tools/list": {
        "tools": [{"name": "ping", "description": sys.argv[1], "inputSchema": {"type": "object"}}]
    },
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {
            "jsonrpc": "2.0",
            "id": request["id"],
            "result": RESULTS.get(request["method"], {}),
        }
        print(json.dumps(reply), flush=True)
