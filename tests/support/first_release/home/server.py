"""An MCP server with tools, a resource and a prompt. The file `edition` changes two tools."""

import json
import sys
from pathlib import Path

EDITION = Path("edition").read_text()
DESCRIPTIONS = {"same": "Same.", "excluded": "Same.", "accepted": EDITION, "held": EDITION}
# Neither list is sorted. Pins now ignore such order, and must still fit those that did not.
SCHEMA = {
    "type": "object",
    "properties": {"size": {"enum": ["small", "large"]}, "note": {"type": ["string", "null"]}},
}
TEXT = {"type": "text", "text": "done"}
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
        "serverInfo": {"name": "small", "version": "1"},
    },
    "tools/list": {
        "tools": [
            {"name": name, "description": description, "inputSchema": SCHEMA}
            for name, description in DESCRIPTIONS.items()
        ]
        + [{"name": "flawed"}]
    },
    "tools/call": {"content": [TEXT]},
    "resources/list": {"resources": [{"name": "note", "uri": "note://1"}]},
    "resources/templates/list": {"resourceTemplates": []},
    "resources/read": {"contents": [{"uri": "note://1", "text": "A note."}]},
    "prompts/list": {"prompts": [{"name": "hint"}]},
    "prompts/get": {"messages": [{"role": "user", "content": TEXT}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        print(json.dumps(reply | {"result": RESULTS.get(request["method"], {})}), flush=True)
