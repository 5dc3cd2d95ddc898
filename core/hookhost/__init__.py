"""An MCP server made of plugins: every tool call passes through the same hooks."""

# Names load on first use and nothing is imported here, so that `hookhost --help` stays
# quick and `python -m hookhost` can drop the working directory from the path first.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._call import Answer, Ask, Call, Caller, Outcome
    from ._errors import Denied, HookhostError, StoreError, ToolError
    from ._groups import own_process_group
    from ._hooks import Finding, hookimpl
    from ._host import Host, handle_tool_call
    from ._program import ProgramRun, find_program, run_program
    from ._result import Content, Result
    from ._server import create_server
    from ._store import Store, Transaction
    from ._tool import Tool, tool
    from ._values import printable

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Ask",
    "Call",
    "Caller",
    "Content",
    "Denied",
    "Finding",
    "HookhostError",
    "Host",
    "Outcome",
    "ProgramRun",
    "Result",
    "Store",
    "StoreError",
    "Tool",
    "ToolError",
    "Transaction",
    "create_server",
    "find_program",
    "handle_tool_call",
    "hookimpl",
    "own_process_group",
    "printable",
    "run_program",
    "tool",
]

_HOMES = {
    "_call": ("Answer", "Ask", "Call", "Caller", "Outcome"),
    "_errors": ("Denied", "HookhostError", "StoreError", "ToolError"),
    "_groups": ("own_process_group",),
    "_hooks": ("Finding", "hookimpl"),
    "_host": ("Host", "handle_tool_call"),
    "_program": ("ProgramRun", "find_program", "run_program"),
    "_result": ("Content", "Result"),
    "_server": ("create_server",),
    "_store": ("Store", "Transaction"),
    "_tool": ("Tool", "tool"),
    "_values": ("printable",),
}

if not TYPE_CHECKING:  # Hidden from type checkers, which would accept any misspelt name.

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(__import__(f"{__name__}.{module}", fromlist=[name]), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
