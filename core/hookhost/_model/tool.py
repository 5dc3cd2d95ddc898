"""Tools: given with a JSON Schema, or made from a typed function."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, overload

from .call import Call
from .errors import HookhostError, describe
from .result import Result
from .values import freeze

# Stricter than MCP itself, because some clients reject a whole list over one such name.
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class Tool:
    """A tool with explicit schemas. Raises `HookhostError` when its definition is wrong.

    `handler(arguments, call)` may be `async def`. It returns a `Result`, a string, JSON data or
    None, and raises `ToolError` for a failure that the model should read.

    Args:
        input_schema: JSON Schema of an object; by default any object.
        output_schema: JSON Schema that the structured content of each success must fit.
        read_only: What guards may believe. By default the `readOnlyHint` annotation.
        sensitive: The arguments and results must not be kept.
        timeout: Seconds; by default `[host] tool_timeout`.
        annotations: MCP tool annotations, listed as given.
        listed: False leaves the tool out of listings. Calls still reach the hooks.
        extra: Further fields of MCP's tool definition, such as `title`, `icons` and `_meta`.
    """

    def __init__(
        self,
        name: str,
        handler: Callable[[dict[str, Any], Call], Any],
        *,
        description: str = "",
        input_schema: Mapping[str, Any] | None = None,
        output_schema: Mapping[str, Any] | None = None,
        read_only: bool | None = None,
        sensitive: bool = False,
        timeout: float | None = None,
        annotations: Mapping[str, Any] | None = None,
        listed: bool = True,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise HookhostError(
                f"{str(name)[:80]!r} cannot name a tool. Use 1 to 64 letters, digits, '_' and '-'."
            )
        if not callable(handler):
            raise HookhostError(f"The handler of tool {name!r} must be a function.")
        # The text "false" would be true, and take the tool past every guard on writes.
        if not all(isinstance(flag, bool) for flag in (read_only or False, sensitive, listed)):
            raise HookhostError(f"Tool {name!r}: read_only, sensitive and listed take booleans.")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise HookhostError(f"Tool {name!r}: timeout must be a number of seconds above 0.")
        hints = dict(annotations or {})
        self.name = name
        self.handler = handler
        self.description: str = freeze(description)
        self.read_only = hints.get("readOnlyHint") is True if read_only is None else read_only
        self.sensitive = sensitive
        self.timeout = timeout
        self.listed = listed
        self.annotations: Mapping[str, Any] = freeze(
            {"readOnlyHint": True, **hints} if self.read_only else hints
        )
        self._guard_annotations = freeze({**hints, "readOnlyHint": self.read_only})
        self._extra = freeze(extra or {})
        self._is_async = inspect.iscoroutinefunction(handler)
        self._adopt(getattr(handler, "parameters", None))
        self._set_schemas(
            {"type": "object"} if input_schema is None else input_schema, output_schema
        )

    def _adopt(self, parameters: Any) -> None:
        """A typed function's validation becomes part of `accept`, so guards see its outcome."""
        self._parameters = parameters if hasattr(parameters, "are_scalars") else None
        self._accept_may_block = self._parameters and not (self._is_async or parameters.are_scalars)

    def _set_schemas(self, given: Mapping[str, Any], output: Mapping[str, Any] | None) -> None:
        from .schema import Schema

        which = "input"
        try:
            self.input_schema: Mapping[str, Any] = freeze(given)
            if not isinstance(given, Mapping) or given.get("type") != "object":
                raise ValueError('it needs "type": "object" at its root')
            self._input = Schema(self.input_schema)
            which = "output"
            self.output_schema: Mapping[str, Any] | None = freeze(output)
            self._output = None if self.output_schema is None else Schema(self.output_schema)
        except ValueError as error:
            raise HookhostError(
                f"The {which} schema of tool {self.name!r} is not valid: {error}."
            ) from None

    def accept(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as hooks would see them. Raises ValueError when they do not fit."""
        converted = self._input.accept(arguments)
        return self._parameters.validate(converted) if self._parameters else converted

    def to_json(self) -> dict[str, Any]:
        """The definition that clients are given."""
        wire = {**self._extra, "name": self.name, "inputSchema": self.input_schema}
        optional = {
            "description": self.description,
            "outputSchema": self.output_schema,
            "annotations": self.annotations,
        }
        return wire | {key: value for key, value in optional.items() if value}

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _output_problem(self, result: Result) -> str | None:
        """Why a result does not fit the output schema, if it does not."""
        if self._output is None or result.is_error:
            return None
        if result.structured_content is None:
            return "its result lacks the structured content that its output schema promises"
        try:
            problem = self._output.problem(result.structured_content)
        except Exception as error:  # The tool has run, so the call must still reach its record.
            problem = f"the check failed with {type(error).__name__}"
        return problem and f"its result does not fit its output schema ({problem})"


class FunctionTool(Tool):
    """What `@tool` makes. Calling it calls the function itself, past every hook."""

    def __init__(self, function: Callable[..., Any], name: str, **options: Any) -> None:
        self.__wrapped__ = function
        super().__init__(name, function, **options)

    def _set_schemas(self, given: Mapping[str, Any], output: Mapping[str, Any] | None) -> None:
        """Delayed until first use, so that importing a plugin does not import pydantic."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("input_schema", "output_schema", "_input", "_output"):
            raise AttributeError(name)
        from .typed import Parameters, adapt

        try:
            parameters = Parameters(self.__wrapped__)
            self.handler, given, output = adapt(self.__wrapped__, parameters)
        except Exception as error:
            cause = describe(error).partition("\n")[0]
            raise HookhostError(
                f"Cannot make tool {self.name!r} from its function: {cause}"
            ) from error
        super()._set_schemas(given, output)
        self._adopt(parameters)
        return getattr(self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


@overload
def tool(function: Callable[..., Any], /) -> FunctionTool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool | None = None,
    sensitive: bool = False,
    timeout: float | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool from a function: its name, docstring and type annotations define it.

    A parameter annotated `Call` receives the call and is no part of the schema. For a method,
    decorate the bound one in `register_tools`: `tool(read_only=True)(self.status)`.
    """

    def make(function: Callable[..., Any]) -> FunctionTool:
        rest = dict(options)
        name = rest.pop("name", None) or function.__name__
        description = rest.pop("description", None) or inspect.getdoc(function) or ""
        return FunctionTool(function, name, description=description, **rest)

    return make if function is None else make(function)
