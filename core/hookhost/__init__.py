"""An MCP server made of plugins: every tool call passes through the same hooks."""

# Names load on first use and nothing is imported here, so that `hookhost --help` stays
# quick and `python -m hookhost` can drop the working directory from the path first.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._config.site import Site as Site
    from ._doors.http_routes import serve_routes as serve_routes
    from ._doors.server import create_server as create_server
    from ._hookspecs import hookimpl as hookimpl
    from ._host.host import Host as Host
    from ._host.host import handle_tool_call as handle_tool_call
    from ._model.call import Call as Call
    from ._model.call import Outcome as Outcome
    from ._model.call import ProgramRun as ProgramRun
    from ._model.door import Answer as Answer
    from ._model.door import Ask as Ask
    from ._model.door import Begun as Begun
    from ._model.door import Caller as Caller
    from ._model.door import Peer as Peer
    from ._model.door import Postponed as Postponed
    from ._model.door import Request as Request
    from ._model.effect import Effect as Effect
    from ._model.errors import Denied as Denied
    from ._model.errors import Finding as Finding
    from ._model.errors import HookhostError as HookhostError
    from ._model.errors import StoreError as StoreError
    from ._model.errors import ToolError as ToolError
    from ._model.result import Content as Content
    from ._model.result import Result as Result
    from ._model.text import decode_text as decode_text
    from ._model.text import new_id as new_id
    from ._model.text import printable as printable
    from ._model.tool import Tool as Tool
    from ._model.tool import tool as tool
    from ._model.version import __version__ as __version__
    from ._programs.child import Program as Program
    from ._programs.child import start_program as start_program
    from ._programs.environment import find_program as find_program
    from ._programs.process_groups import own_process_group as own_process_group
    from ._programs.run import check_after_wait as check_after_wait
    from ._programs.run import run_program as run_program
    from ._store.store import Store as Store
    from ._store.transaction import Transaction as Transaction
else:  # Hidden from type checkers, which would accept any misspelt name.
    _MODULE_OF = {
        name: module
        for module, names in {
            "_doors.http_routes": "serve_routes",
            "_config.site": "Site",
            "_doors.server": "create_server",
            "_hookspecs": "hookimpl",
            "_host.host": "Host handle_tool_call",
            "_model.call": "Call Outcome ProgramRun",
            "_model.door": "Answer Ask Begun Caller Peer Postponed Request",
            "_model.effect": "Effect",
            "_model.errors": "Denied Finding HookhostError StoreError ToolError",
            "_model.result": "Content Result",
            "_model.text": "decode_text new_id printable",
            "_model.tool": "Tool tool",
            "_model.version": "__version__",
            "_programs.child": "Program start_program",
            "_programs.environment": "find_program",
            "_programs.process_groups": "own_process_group",
            "_programs.run": "check_after_wait run_program",
            "_store.store": "Store",
            "_store.transaction": "Transaction",
        }.items()
        for name in names.split()
    }
    __all__ = [name for name in _MODULE_OF if name != "__version__"]

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = __import__(f"{__name__}.{_MODULE_OF[name]}", fromlist=[name])
        return globals().setdefault(name, getattr(module, name))

    def __dir__():
        return list(_MODULE_OF)
