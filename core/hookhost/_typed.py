"""Schemas and a handler from a function's type annotations, by way of pydantic."""

import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from ._call import Call
from ._errors import ToolError
from ._result import Result

_Json = dict[str, Any]


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, and every listing is paid for in tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def adapt(function: Callable[..., Any]) -> tuple[Callable[[_Json, Call], Any], _Json, _Json | None]:
    """Return the handler, the input schema and the output schema."""
    hints = typing.get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    wants_call = []
    for name, parameter in inspect.signature(function).parameters.items():
        hint = hints.get(name, Any)
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"the parameter {name!r} cannot be passed by name")
        if name == "self":
            raise TypeError("it is a method; use tool(self.method) inside register_tools")
        if hint is Call:
            wants_call.append(name)
            continue
        words = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
        # Under an alias, names such as `schema` or `_x` cannot clash with pydantic's own.
        field = (
            pydantic.Field(alias=name, description=words[0])
            if words
            else pydantic.Field(alias=name)
        )
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"p_{name}"] = (Annotated[hint, field], default)
    model = pydantic.create_model("Arguments", __config__={"extra": "forbid"}, **fields)
    input_schema = model.model_json_schema(schema_generator=_Untitled)
    del input_schema["title"]
    dump, output_schema = _output(hints.get("return", Any))

    def bind(arguments: _Json, call: Call) -> _Json:
        try:
            values = vars(model.model_validate(arguments))
        except pydantic.ValidationError as error:
            found = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5]]
            raise ToolError("; ".join(found), code="invalid_arguments") from None
        return {key[2:]: value for key, value in values.items()} | dict.fromkeys(wants_call, call)

    async def run_async(arguments: _Json, call: Call) -> Any:
        return dump(await function(**bind(arguments, call)))

    def run_plain(arguments: _Json, call: Call) -> Any:
        return dump(function(**bind(arguments, call)))

    handler = run_async if inspect.iscoroutinefunction(function) else run_plain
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
