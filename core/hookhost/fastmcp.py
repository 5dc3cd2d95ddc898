"""Every hook for the tools of a FastMCP server: `mcp.add_middleware(HookhostMiddleware(host))`."""

try:
    from ._doors.fastmcp import HookhostMiddleware
except ImportError as _error:
    raise ImportError(
        f'hookhost.fastmcp needs FastMCP 4 ({_error}). Run: pip install "fastmcp>=4.2.10,<5"'
    ) from None

__all__ = ["HookhostMiddleware"]
