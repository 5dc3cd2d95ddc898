"""A FastMCP server over HTTP, with one of each thing. It prints its URL."""

import socket

import uvicorn
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from pydantic import AnyUrl, BaseModel

server = FastMCP("wiki", instructions="Look a page up before you change it.")


class Page(BaseModel):
    title: str
    status: str = "draft"


@server.tool(name="pages.update")
def update(page: Page, link: AnyUrl | None = None) -> dict:
    """Says which fields it was given."""
    return {"given": sorted(page.model_fields_set), "link": str(link)}


@server.tool
async def count(ctx: Context) -> list[int]:
    await ctx.report_progress(1, 2, "half")
    return [1, 2]


@server.tool
def fail() -> None:
    raise ToolError("No such page.")


@server.resource("wiki://home", mime_type="text/markdown")
def home() -> str:
    return "# Köln"


@server.resource("wiki://logo", mime_type="image/png")
def logo() -> bytes:
    return b"\x89PNG"


@server.resource("wiki://pages/{title}")
def page(title: str) -> str:
    return f"About {title}"


@server.prompt
def review(title: str) -> str:
    """Review a page."""
    return f"Review {title}."


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.http_app(), log_level="error")).run([listener])
