"""The workload as a plugin, for the real `hookhost serve`."""

import workload

from hookhost import hookimpl, tool


@hookimpl
async def register_tools():
    return [tool(name=n, read_only=safe)(function) for n, function, safe in workload.tools()]
