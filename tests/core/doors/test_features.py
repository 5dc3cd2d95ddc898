"""The two hooks through which a plugin offers more of MCP than tools."""

import mcp_types as types
import pytest
from mcp import MCPError

from hookhost import Denied, Host, Tool, hookimpl
from support import ERAS
from support.http import http_client, serve


class Notes:
    @hookimpl
    def register_tools(self):
        return [Tool("read_note", lambda arguments, call: arguments["uri"].upper(), listed=False)]

    @hookimpl
    def describe_server(self):
        return {"capabilities": {"resources": {}}, "instructions": "Read the notes."}

    @hookimpl
    async def handle_request(self, request):
        if request.method == "prompts/list":
            return "nonsense"
        if request.method == "resources/read":
            result = await request.call("read_note", {"uri": (uri := request.params["uri"])})
            return {"contents": [{"uri": uri, "text": result.text}]}


class Guard:
    @hookimpl
    def describe_server(self):
        return {"instructions": "Not the diary."}

    @hookimpl
    def check_call(self, call):
        if "diary" in call.arguments["uri"]:
            raise Denied("Not that one.")


@pytest.mark.parametrize("era", ERAS)
async def test_describe_server(era):
    async with serve(Host([Notes, Guard]), auth=False) as url, http_client(era, url) as client:
        offered = client.server_capabilities.model_dump(exclude_none=True)
        assert offered == {"resources": {}, "tools": {"list_changed": True}}
        assert client.instructions == "Not the diary.\n\nRead the notes."


@pytest.mark.parametrize("era", ERAS)
async def test_handle_request(era):
    async with serve(Host([Notes, Guard]), auth=False) as url, http_client(era, url) as client:
        assert (await client.read_resource("note://a")).contents[0].text == "NOTE://A"
        for request, code, words in [
            (client.read_resource("note://diary"), -31000, "denied: Not that one."),
            (client.list_resources(), types.METHOD_NOT_FOUND, "Method not found"),
            (client.list_prompts(), types.INTERNAL_ERROR, "may only return a dict or None"),
        ]:
            with pytest.raises(MCPError, match=words) as caught:
                await request
            assert caught.value.code == code
