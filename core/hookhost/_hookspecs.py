"""The hooks that a plugin can implement.

A hook takes any of its arguments, by name. `async def` hooks run on the event loop and plain
ones in a thread. They run in a fixed order: `tryfirst`, then by plugin name, then `trylast`
(`stop` in reverse). Each has `[host] hook_timeout` seconds.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import pluggy

from ._model.call import Call, Outcome
from ._model.door import Ask, Caller, Request
from ._model.effect import Effect
from ._model.errors import Finding
from ._model.result import Result
from ._model.tool import Tool
from ._store.transaction import Transaction

hookimpl = pluggy.HookimplMarker("hookhost")
_spec = pluggy.HookspecMarker("hookhost")


@_spec
def start(host: Any) -> None:
    """Once, with the `Host`, before any tool is registered. If it fails, the start fails."""


@_spec
def register_tools() -> Iterable[Tool]:
    """After `start`: return this plugin's tools. If it fails, the host does not start.

    Not called when the door has no use for them, so start a tool's servers here and not in
    `start`. `Host.replace_tools` changes the set later.
    """
    raise NotImplementedError


@_spec
def possible_tools() -> Iterable[str]:
    """After `register_tools`: names or globs of tools that this plugin lacks now but may offer."""
    raise NotImplementedError


@_spec
def guarded_tools() -> Iterable[str]:
    """After `register_tools`: the tool names and globs that this plugin's rules mention.

    Where the host knows every tool, a name that cannot exist stops the start, and a glob that
    matches nothing is a warning.
    """
    raise NotImplementedError


@_spec
def identify_session(call: Call) -> str | None:
    """After validation, if the door gave no session: return the call's own, or None.

    The first hook that returns one decides. If it fails, the tool does not run.
    """


@_spec
def filter_tools(caller: Caller, tools: list[Tool]) -> Iterable[Tool]:
    """For each listing and each call: return those of the tools that this caller may see.

    It can only remove. A tool that is hidden cannot be called either. If it fails or returns
    anything else, nothing is listed and the tool does not run.
    """
    raise NotImplementedError


@_spec
def describe_call(call: Call) -> Iterable[Effect] | None:
    """After validation: return what the call would do, or None. Change nothing, as it may run
    twice, or for a call that is never made.

    If it fails or returns anything else, the tool does not run.
    """


@_spec
def resolve_effects(call: Call) -> Iterable[Effect]:
    """After every `describe_call`: return `call.effects` in the form that guards are to judge.

    What it returns replaces them. If it fails or returns anything else, the tool does not run.
    """
    raise NotImplementedError


@_spec
def check_call(call: Call) -> None:
    """Before the tool: return None or raise `Denied`. Change nothing, as it may run twice.

    If it fails or returns anything else, the tool does not run.
    """


@_spec
def confirm_call(call: Call, ask: Ask) -> Literal[True] | None:
    """Every check has passed: return True if a person confirmed the call, None for no opinion.

    All must agree: every such hook runs, and each can refuse by raising `Denied`. True speaks
    for this plugin alone, and covers the `call.approval_reasons` that there were when it asked.
    A reason that no hook covers refuses the call.

    Time inside `ask` is not counted, and in a plain hook `ask` blocks. The hook may run again to
    receive its answer, and must then ask in the same words. If it fails or returns anything
    else, the tool does not run.
    """


@_spec
def before_run(call: Call) -> Callable[[Transaction], object] | None:
    """The call is about to run: return None or a write for the store, or raise `Denied`.

    Once every hook has passed, their writes commit as one transaction, which any of them can
    undo by raising `Denied`. If a hook or a write fails, the tool does not run. A write that
    returns False, 0, an exception or an error result has failed.
    """


@_spec
def filter_result(call: Call, result: Result) -> Result | None:
    """On every result that leaves, errors and refusals too: return a new one, or None.

    An error stays an error, and `hookhost/` meta keys stay. If it fails, the result is withheld.
    """


@_spec
def after_call(call: Call, outcome: Outcome) -> Callable[[Transaction], object] | None:
    """Once, however the call ended: return None or a write to commit before the reply.

    If it fails, the others still run, the failure is logged and the reply is marked. For an
    `external` call that was allowed, it runs in the process that ends the call, if any does.
    """


@_spec
def redact(value: Any) -> Any:
    """On call content (frozen JSON) before it is stored or logged: return a clean value, or None.

    Keep the value's shape. If it fails, the content is not kept.
    """


@_spec
def describe_server() -> Mapping[str, Any] | None:
    """When an MCP client connects: return `capabilities`, `instructions` or `serverInfo`, or None.

    What all plugins return is put together. If it fails, the client gets an error.
    """


@_spec
def handle_request(request: Request) -> Mapping[str, Any] | None:
    """For MCP's methods on resources, prompts, completion and logging: return the result, raise
    `MCPError`, or return None to pass. It also hears of `tools/list` and of a change of roots.

    The first answer decides. No guard is asked, so give out content only through `request.call`.
    The hook has no timeout, since that call may wait for a person.
    """


@_spec
def authenticate_bearer(token: str) -> Caller | None:
    """For each HTTP request: return whose bearer token it is, or None if it is not your kind.

    The first hook that returns a `Caller` with an `actor`, or raises, decides. `Denied` gives
    401, or 503 if it has `retry_after`. If it fails or returns anything else, nobody gets in.
    """


@_spec
def register_routes() -> Iterable[Any]:
    """When HTTP serving starts: return Starlette routes. If it fails, the server does not start.

    Host, Origin and the body's size are checked for them, but no token is.
    """
    raise NotImplementedError


@_spec
def before_config(config: Mapping[str, Any]) -> Callable[[Transaction], object] | None:
    """Before the first call, and before an edit takes effect: return None or a write for the store.

    `config` has a `source` that names it, its `files`, the `digest` of the user's file, the
    `sites` as (path, digest), what was `ignored` under them as (key, by, why), and `edit`: None,
    or the tables that `changed` and what `needs_restart`. If the hook or its write fails, an edit
    counts as a broken one. Without an edit, the next call tries again.
    """


@_spec
def check_ready() -> None:
    """For `/readyz`, at most once a second: raise if this plugin would refuse every call now.

    Keep it cheap, and change nothing. The cause is logged, and a load balancer gets only 503.
    """


@_spec
def check_health() -> Iterable[Finding]:
    """For `hookhost doctor`: return what was checked. A failure is reported as a problem."""
    raise NotImplementedError


@_spec
def stop() -> None:
    """Once, after the last call has ended, or after a failed start. A failure is logged."""
