"""Describes a FastMCP server's tool to the host, with the values that its function will get."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.tools.tool_transform import TransformedTool
from fastmcp.utilities.versions import VersionSpec
from pydantic.fields import FieldInfo

from .._model.tool import Tool
from .._model.typed import Parameters, hints_of
from .._model.values import Validated, with_missing


async def function_of(found: Any) -> tuple[Any, dict[str, str]]:
    """The tool behind any mounts and renames, and the public name of each of its arguments."""
    public = {name: name for name in found.parameters.get("properties", {})}
    while True:
        if isinstance(found, FastMCPProviderTool):
            version = VersionSpec(eq=found.version) if found.version else None
            found = await found._server.get_tool(found._original_name, version)
        elif isinstance(found, TransformedTool) and found.fn is found.forwarding_fn:
            renames = found.transform_args.items()
            inner = {how.name: name for name, how in renames if isinstance(how.name, str)}
            public = {inner.get(name, name): outer for name, outer in public.items()}
            found = found.parent_tool
        else:
            return found, public


def blocks_a_thread(inner: Any) -> bool:
    function = getattr(inner, "fn", None)
    in_thread = function is not None and getattr(inner, "run_in_thread", True)
    if in_thread and not inspect.iscoroutinefunction(function):
        return True
    return isinstance(inner, TransformedTool) and blocks_a_thread(inner.parent_tool)


class FastMcpTool(Tool):
    """FastMCP validates the arguments after the guards. So its validation is tried here first,
    the guards see the outcome, and FastMCP is sent values that give that outcome again."""

    def __init__(self, found: Any, inner: Any, public: dict[str, str], handler: Any) -> None:
        hints = found.annotations
        super().__init__(
            re.sub(r"[^a-zA-Z0-9_-]", "_", found.name)[:64],
            handler,
            input_schema={"type": "object", **found.parameters},
            output_schema=found.output_schema,
            annotations=hints and hints.model_dump(by_alias=True, exclude_none=True),
            timeout=found.timeout,
        )
        self.name = found.name  # Our rule for names is only for tools that we list ourselves.
        if hasattr(inner, "fn") and not isinstance(inner, TransformedTool):
            self._exposed = _exposed(inner.fn, public)
            self._adopt(Parameters(inner.fn, self._exposed))

    def accept(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        converted = self._input.accept(arguments)
        if self._parameters is None:
            return converted
        seen = self._preview(self._parameters, converted)
        for candidate in (with_missing(converted, seen), dict(seen)):
            if self._preview(self._parameters, candidate) == seen:
                seen.for_tool = candidate
                return seen
        raise ValueError(
            "the tool's validators give other values each time, so none can be checked"
        )

    def _preview(self, parameters: Parameters, arguments: dict[str, Any]) -> Validated:
        known = self._exposed.values()
        seen = parameters.validate({k: v for k, v in arguments.items() if k in known})
        seen.update({k: v for k, v in arguments.items() if k not in known})
        return seen


def _exposed(function: Callable[..., Any], public: dict[str, str]) -> dict[str, str]:
    """The public name of each parameter that has one. FastMCP fills in the others."""
    hints = hints_of(function)
    exposed: dict[str, str] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        notes = (*getattr(hints.get(name), "__metadata__", ()), parameter.default)
        aliases = [note.validation_alias for note in notes if isinstance(note, FieldInfo)]
        for key in [*(alias for alias in aliases if isinstance(alias, str)), name]:
            if key in public:
                exposed.setdefault(name, public[key])
    return exposed
