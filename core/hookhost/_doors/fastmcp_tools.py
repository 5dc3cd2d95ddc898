"""Describes a FastMCP server's tool to the host, with the values that its function will get."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import attrs
from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.tools.tool_transform import ArgTransform, TransformedTool
from fastmcp.utilities.types import NotSet
from fastmcp.utilities.versions import VersionSpec
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from .._model.tool import Tool
from .._model.typed import Parameters, hints_of
from .._model.values import Validated, with_missing

# An approval question would show such a value to the very client that it is hidden from.
_CREDENTIAL = re.compile(r"(api|access|private)_?key|token$|secret|passw|credential", re.IGNORECASE)


@attrs.frozen
class Hidden:
    """An argument that a transform fills in, and that the client cannot send."""

    name: str
    how: ArgTransform
    default: Any
    """That of the tool under the transform."""

    def make(self) -> Any:
        if callable(self.how.default_factory):
            return self.how.default_factory()
        return self.default if self.how.default is NotSet else self.how.default


@attrs.frozen
class Chain:
    """A tool as the server lists it, and all that is behind it, through mounts and transforms."""

    tools: list[Any]
    names: dict[str, str]
    """For each argument of the innermost tool, the name under which hooks see it."""
    hidden: dict[str, Hidden]
    """By the name under which hooks see each."""

    @classmethod
    async def of(cls, tool: Any) -> Self:
        tools, hidden = [tool], {}
        names = {name: name for name in tool.parameters.get("properties", {})}
        taken = set(names)
        while isinstance(tool, FastMCPProviderTool | TransformedTool):
            if isinstance(tool, FastMCPProviderTool):
                version = VersionSpec(eq=tool.version) if tool.version else None
                tools.append(tool := await tool._server.get_tool(tool._original_name, version))
                continue
            outer, names = names, {}
            for name, schema in tool.parent_tool.parameters.get("properties", {}).items():
                how = tool.transform_args.get(name, ArgTransform())
                if how.hide:
                    shown = name
                    while shown in taken:
                        shown = f"hidden_{shown}"
                    names[name], hidden[shown] = shown, Hidden(name, how, _default_in(schema))
                    taken.add(shown)
                else:
                    names[name] = outer[how.name if isinstance(how.name, str) else name]
            tools.append(tool := tool.parent_tool)
        return cls(tools, names, hidden)

    @property
    def has_transform_fn(self) -> bool:
        """If so, what reaches the innermost tool is known only once that function has run."""
        transformed = [tool for tool in self.tools if isinstance(tool, TransformedTool)]
        return any(tool.fn is not tool.forwarding_fn for tool in transformed)

    @property
    def blocks_a_thread(self) -> bool:
        threaded = [
            t.fn for t in self.tools if hasattr(t, "fn") and getattr(t, "run_in_thread", True)
        ]
        return not all(map(inspect.iscoroutinefunction, threaded))


def _default_in(schema: Any) -> Any:
    default = schema.get("default") if isinstance(schema, dict) else None
    return NotSet if default is None else default


class FastMcpTool(Tool):
    """FastMCP validates the arguments after the guards. So its validation is tried here first,
    the guards see the outcome, and FastMCP is sent values that give that outcome again."""

    def __init__(self, chain: Chain, handler: Any) -> None:
        listed, inner = chain.tools[0], chain.tools[-1]
        hints = listed.annotations
        super().__init__(
            re.sub(r"[^a-zA-Z0-9_-]", "_", listed.name)[:64],
            handler,
            input_schema={"type": "object", **listed.parameters},
            output_schema=listed.output_schema,
            annotations=hints and hints.model_dump(by_alias=True, exclude_none=True),
            timeout=listed.timeout,
        )
        self.name = listed.name  # Our rule for names is only for tools that we list ourselves.
        self._hidden, self._is_direct = chain.hidden, not chain.has_transform_fn
        if hasattr(inner, "fn"):
            self._exposed = _exposed(inner.fn, chain.names)
            self._adopt(Parameters(inner.fn, self._exposed))

    def accept(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The door refuses hidden arguments. Any that are here were made for an earlier attempt,
        which waits for approval, and the host has put them back."""
        values = self._input.accept({k: v for k, v in arguments.items() if k not in self._hidden})
        for name, hidden in self._hidden.items():
            is_held = name in arguments and hidden.how.default is NotSet
            if (value := arguments[name] if is_held else hidden.make()) is not NotSet:
                values[name] = value
        seen = self.settle(values) if self._is_direct else self._shown(Validated(values), values)
        seen.generated |= any(callable(h.how.default_factory) for h in self._hidden.values())
        return seen

    def settle(self, values: dict[str, Any]) -> Validated:
        """What the innermost function would make of these values. Raises ValueError."""
        if self._parameters is None:
            return self._shown(Validated(values), values)
        seen = self._preview(self._parameters, values)
        for candidate in (with_missing(values, seen), values | seen):
            if self._preview(self._parameters, candidate) == seen:
                # A copy would not do for a dict that the server's calls share.
                seen.for_tool = values if candidate == values else candidate
                return seen
        raise ValueError(
            "the tool's validators give other values each time, so none can be checked"
        )

    def _preview(self, parameters: Parameters, values: dict[str, Any]) -> Validated:
        known = self._exposed.values()
        seen = parameters.validate({k: v for k, v in values.items() if k in known})
        seen.update({k: v for k, v in values.items() if k not in known})
        return self._shown(seen, values)

    def _shown(self, seen: Validated, values: dict[str, Any]) -> Validated:
        """Of the hidden arguments, hooks get neither credentials nor objects such as a client."""
        for name in self._hidden.keys() & seen.keys():
            value = seen.pop(name)
            is_secret = _CREDENTIAL.search(name) or hasattr(values.get(name), "get_secret_value")
            if not (is_secret or isinstance(value, Iterator)):
                with contextlib.suppress(ValueError):
                    seen[name] = to_jsonable_python(value)
        seen.for_tool = values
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
