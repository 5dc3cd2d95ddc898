"""The hooks that run outside any call, for a door or for `doctor`."""

from collections.abc import Mapping
from typing import Any

from .._model.door import Caller, Request
from .._model.errors import Denied, Finding, HookhostError
from .._model.text import is_name
from .._plugins.hooks import Hooks
from .._runtime.deadlines import Deadline


async def authenticate(hooks: Hooks, token: str) -> Caller:
    for hook in hooks["authenticate_bearer"]:
        with Deadline() as deadline:
            caller = await hook.run(deadline, token)
        if caller is not None:
            # Without an actor, the caller would get the host's own actor and groups.
            if not (isinstance(caller, Caller) and is_name(caller.actor)):
                raise hook.wrong_return(caller, "return None or a Caller that has an actor")
            return caller
    raise Denied("The token is unknown, expired or revoked.")


async def describe_server(hooks: Hooks) -> dict[str, Any]:
    whole: dict[str, Any] = {"capabilities": {}}
    for hook in hooks["describe_server"]:
        if not isinstance(part := await hook.run_outside_a_call() or {}, Mapping):
            raise hook.wrong_return(part, "return a dict or None")
        whole["capabilities"] |= part.get("capabilities", {})
        if texts := list(filter(None, [whole.get("instructions"), part.get("instructions")])):
            whole["instructions"] = "\n\n".join(texts)
        if "serverInfo" in part:
            whole.setdefault("serverInfo", part["serverInfo"])
    return whole


async def handle_request(hooks: Hooks, request: Request) -> Mapping[str, Any] | None:
    for hook in hooks["handle_request"]:
        if isinstance(reply := await hook.function(request), Mapping):
            return reply
        if reply is not None:
            raise hook.wrong_return(reply, "return a dict or None")
    return None


async def check_health(hooks: Hooks) -> list[tuple[str, Finding]]:
    found = []
    for hook in hooks["check_health"]:
        try:
            found += [(hook.plugin, finding) for finding in await hook.run_for_list(Finding)]
        except HookhostError as error:
            found.append((hook.plugin, Finding("problem", str(error), "Fix that plugin.")))
    return found
