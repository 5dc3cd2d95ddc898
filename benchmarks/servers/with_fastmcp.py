"""The workload on FastMCP: bare, or with its rate limit and logging middleware."""

import logging
import sys

import workload
from fastmcp import FastMCP

server = FastMCP("fastmcp")
for name, function, read_only in workload.tools():
    # Without an output schema, so that it sends the same reply as the others.
    server.tool(function, name=name, annotations={"readOnlyHint": read_only}, output_schema=None)

if "middleware" in sys.argv:
    from fastmcp.server.middleware.logging import LoggingMiddleware
    from fastmcp.server.middleware.rate_limiting import RateLimitingMiddleware

    logger = logging.getLogger("plain")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.FileHandler("calls.log"))
    server.add_middleware(RateLimitingMiddleware(max_requests_per_second=1_000_000))
    server.add_middleware(LoggingMiddleware(logger=logger))

server.run(show_banner=False)
