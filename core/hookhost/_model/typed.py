"""Schemas, validation and a handler from a function's type annotations, by way of pydantic."""

import contextlib
import dataclasses
import functools
import inspect
import typing
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from .call import Call
from .errors import ToolError
from .result import Result
from .values import Validated, freeze, thaw

_Json = dict[str, Any]
_ABSENT: Any = object()


class _Untitled(GenerateJsonSchema):
    """Leaves out titles, which only repeat the names and cost the model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Parameters:
    """A function's parameters, as a pydantic model.

    `exposed` maps the parameters to include to the names that callers use. By default it is all
    of them, under their own names.
    """

    def __init__(self, function: Callable[..., Any], exposed: Mapping[str, str] | None = None):
        self.hints = hints_of(function)
        self.take_the_call: list[str] = []
        self.are_scalars = True
        """Whether validation runs none of the author's code."""
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            hint = self.hints.get(name, Any)
            if exposed is not None and name not in exposed:
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"the parameter {name!r} cannot be passed by name")
            if name == "self":
                raise TypeError("it is a method; use tool(self.method) inside register_tools")
            if hint is Call:
                self.take_the_call.append(name)
                continue
            words = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
            described: _Json = {"description": words[0]} if words else {}
            # Under an alias, names such as `schema` or `_x` cannot clash with pydantic's own.
            field = pydantic.Field(alias=exposed[name] if exposed else name, **described)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"p_{name}"] = (Annotated[hint, field], default)
            self.are_scalars &= hint in (str, int, float, bool) and type(default) is not type(field)
        self.model = pydantic.create_model("Arguments", __config__={"extra": "forbid"}, **fields)
        self._as_they_are = self.are_scalars and exposed is None
        """Whether the validated values are JSON already, under the callers' names."""
        self._has_factory = not self.are_scalars and _has_factory(
            self.model.__pydantic_core_schema__
        )

    def validate(self, arguments: Mapping[str, Any]) -> Validated:
        """Run the validators and default factories, once. Raises ValueError."""
        try:
            model = self.model.model_validate(arguments if self._as_they_are else thaw(arguments))
        except pydantic.ValidationError as error:
            found = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5]]
            raise ValueError("; ".join(found)) from None
        values = vars(model)
        if self._as_they_are and len(arguments) == len(values):
            validated = Validated({key[2:]: value for key, value in values.items()})
            validated.for_tool = dict(validated)
            return validated
        validated = Validated(_as_json(model, arguments))
        validated.for_tool = {key[2:]: value for key, value in values.items()}
        validated.generated = self._has_factory
        return validated


def _has_factory(schema: Any) -> bool:
    if isinstance(schema, dict):
        return "default_factory" in schema or any(map(_has_factory, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_has_factory, schema))


def _as_json(value: Any, sent: Any) -> Any:
    """A validated value as guards see it. `sent` is what the caller gave for it.

    pydantic's own dump will not do: it masks secrets, leaves out excluded fields and runs custom
    serializers, and a guard would then judge another value than the tool gets.
    """
    if type(value) in (str, int, bool) or value is None:
        return value
    if isinstance(value, Enum):
        return _as_json(value.value, sent)
    if isinstance(value, pydantic.RootModel):
        return _as_json(value.root, sent)
    if hasattr(value, "get_secret_value"):
        return _as_json(value.get_secret_value(), sent)
    before = sent if isinstance(sent, dict) else {}
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        members = ((k, _as_json(v, before.get(k, _ABSENT))) for k, v in _fields(value))
        # As with any tool, a default of None stays out.
        return {k: v for k, v in members if v is not _ABSENT and (v is not None or k in before)}
    if isinstance(value, Mapping):
        names = to_jsonable_python(dict.fromkeys(value), fallback=str)
        return dict(zip(names, _items(value.values(), list(before.values())), strict=True))
    if isinstance(value, set | frozenset):
        return sorted(_items(value, []), key=repr)
    if isinstance(value, list | tuple | deque):
        return _items(value, sent if isinstance(sent, list) else [])
    if _is_lazy(value):
        raise ValueError("the tool has an Iterable inside a list or dict, which cannot be checked")
    repairs: list[str] = []
    with contextlib.suppress(ValueError):
        shown = sent if isinstance(value, Iterator) else freeze(to_jsonable_python(value), repairs)
        return sent if repairs else shown
    return sent  # It has no JSON form, like a database row that a validator looked up.


def _items(values: Collection[Any], sent: list[Any]) -> list[Any]:
    shown = map(_as_json, values, sent if len(sent) == len(values) else [_ABSENT] * len(values))
    return [None if item is _ABSENT else item for item in shown]


def _is_lazy(value: Any) -> bool:
    """pydantic validates the items of an `Iterable` only as they are read."""
    return type(value).__name__ == "ValidatorIterator"


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """The fields of a model or dataclass, under the names that the input schema uses."""
    known = getattr(type(value), "__pydantic_fields__", {})
    is_model = isinstance(value, pydantic.BaseModel)
    for name in known if is_model else [field.name for field in dataclasses.fields(value)]:
        alias = known[name].validation_alias if name in known else None
        choices = [c for c in getattr(alias, "choices", [alias]) if isinstance(c, str)]
        if _is_lazy(item := getattr(value, name, _ABSENT)):
            object.__setattr__(value, name, iter(item := list(item)))
        yield next(iter(choices), name), item
    yield from (getattr(value, "__pydantic_extra__", None) or {}).items()


def hints_of(function: Any) -> dict[str, Any]:
    while isinstance(function, functools.partial):
        function = function.func
    annotated = function if hasattr(function, "__annotations__") else type(function).__call__
    return typing.get_type_hints(annotated, include_extras=True)


def adapt(
    function: Callable[..., Any], parameters: Parameters
) -> tuple[Callable[[_Json, Call], Any], _Json, _Json | None]:
    """Return the handler, the input schema and the output schema."""
    input_schema = parameters.model.model_json_schema(schema_generator=_Untitled)
    del input_schema["title"]
    dump, output_schema = _output(parameters.hints.get("return", Any))

    def bind(arguments: _Json, call: Call) -> _Json:
        if not isinstance(arguments, Validated):  # Somebody called the handler directly.
            try:
                arguments = parameters.validate(arguments)
            except ValueError as error:
                raise ToolError(str(error), code="invalid_arguments") from None
        return arguments.for_tool | dict.fromkeys(parameters.take_the_call, call)

    async def run_async(arguments: _Json, call: Call) -> Any:
        return dump(await function(**bind(arguments, call)))

    def run_plain(arguments: _Json, call: Call) -> Any:
        return dump(function(**bind(arguments, call)))

    handler = run_async if inspect.iscoroutinefunction(function) else run_plain
    vars(handler)["parameters"] = parameters  # For a `Tool` that is made from this handler.
    return handler, input_schema, output_schema


def _output(hint: Any) -> tuple[Callable[[Any], Any], _Json | None]:
    """How to turn a return value into JSON, and the schema of its structured form."""
    unshaped = hint in (Any, str, type(None), Result) or Result in typing.get_args(hint)
    adapter = pydantic.TypeAdapter[Any](Any if unshaped else hint)
    schema = None
    wrap = False
    if not unshaped:
        schema = adapter.json_schema(mode="serialization", schema_generator=_Untitled)
        if wrap := schema.get("type") != "object":
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"result": schema}, "required": ["result"]}
            schema |= shared

    def dump(value: Any) -> Any:
        if isinstance(value, Result) or (unshaped and (value is None or type(value) is str)):
            return value
        # A value of the wrong type is for the schema check to report.
        data = adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
        if wrap and (data is None or isinstance(data, str | dict)):
            text = (
                data if isinstance(data, str) else adapter.dump_json(value, warnings=False).decode()
            )
            return Result(text, structured_content={"result": data})
        return data

    return dump, schema
