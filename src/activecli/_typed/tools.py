"""A Python function as a tool: its schema, its arguments, and what it returns as MCP content."""

from __future__ import annotations

import inspect
import re
import typing
from binascii import b2a_base64
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any

from activecli import _checks, _wire
from activecli._typed import schemas
from activecli._typed.shapes import Mismatch, Shape, merge_definitions
from activecli._wire import Json
from activecli.attachments import Attachment

_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,47}"  # the models' APIs allow 64 characters, and a CLI adds a prefix


class Tool:
    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            raise _checks.wrong_type("each of tools", "a function", function)
        inner: Any = function
        while isinstance(inner, partial):
            inner = inner.func
        self.function = function
        self.name: str = getattr(function, "__name__", None) or getattr(inner, "__name__", type(inner).__name__)
        if not re.fullmatch(_NAME, self.name):
            raise TypeError(f"a tool cannot be named {self.name!r}: use a letter, then up to 47 of A-Z, 0-9, _ and -")
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError(f"the tool {self.name} is a generator: return a list instead")
        self.description = inspect.getdoc(inner) or self.name
        try:
            signature = inspect.signature(function)
            hints = _hints(inner)
        except (ValueError, NameError, AttributeError) as error:
            raise TypeError(f"cannot read the signature of the tool {self.name}: {error}") from error
        given = function.keywords if isinstance(function, partial) else {}  # not the model's to see or change
        self._parameters = {name: one for name, one in signature.parameters.items() if name not in given}
        for name, one in self._parameters.items():
            if type(one.default).__name__ == "FieldInfo" and name in hints:  # `n: int = pydantic.Field(3, le=9)`
                hints[name] = Annotated[hints[name], one.default]
                default = one.empty if one.default.is_required() else one.default.get_default(call_default_factory=True)
                self._parameters[name] = one.replace(default=default)
        self._shapes = {name: self._shape(one, hints) for name, one in self._parameters.items()}
        self.schema = self._schema()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tool) and self.function == other.function

    def __hash__(self) -> int:
        return hash(self.name)

    def _shape(self, parameter: inspect.Parameter, hints: Mapping[str, Any]) -> Shape:
        what = f"the parameter {parameter.name} of the tool {self.name}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{what} takes any number of values, which has no JSON Schema")
        if parameter.name not in hints:
            raise TypeError(f"{what} needs a type annotation")
        return Shape(hints[parameter.name], what)

    def _schema(self) -> Json:
        definitions: Json = {}
        properties = {}
        for name, shape in self._shapes.items():
            merge_definitions(definitions, shape.schema)
            # The line for it in a docstring of Google's or Sphinx's style.
            said = re.search(rf"(?m)^(?:[ \t]+{name}(?: \(.*\))?|:param (?:\S+ )?{name}): +(.+)$", self.description)
            properties[name] = {"description": said[1], **shape.schema} if said else shape.schema
        required = [name for name, one in self._parameters.items() if one.default is one.empty]
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        return schemas.portable({**schema, "$defs": definitions} if definitions else schema)

    def bind(self, arguments: Json) -> Callable[[], object]:
        """The call that the model asked for. Raises `Mismatch`."""
        arguments = schemas.without_absent(arguments, [self.schema], self.schema)
        if unknown := arguments.keys() - self._parameters.keys():
            raise Mismatch(f"There is no parameter `{min(unknown)}`")
        ordered, named = [], {}
        for name, parameter in self._parameters.items():
            if name not in arguments and parameter.default is parameter.empty:
                raise Mismatch(f"The parameter `{name}` is missing")
            try:
                value = self._shapes[name].convert(arguments[name]) if name in arguments else parameter.default
            except Mismatch as mismatch:
                raise Mismatch(mismatch.problem, f"$.{name}{mismatch.path[1:]}") from None
            if parameter.kind is parameter.POSITIONAL_ONLY:
                ordered.append(value)
            else:
                named[name] = value
        return partial(self.function, *ordered, **named)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


def _hints(function: Any) -> dict[str, Any]:
    """The parameters' types. That of the return value is left out, as it may be known only to a type checker."""
    if not inspect.isroutine(function):
        function = function.__init__ if inspect.isclass(function) else function.__call__
    function = inspect.unwrap(function)
    annotations = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
    holder = type("Parameters", (), {"__annotations__": annotations})
    scope = getattr(function, "__globals__", {})
    return typing.get_type_hints(holder, scope, scope, include_extras=True)


def checked(name: str, functions: object) -> Mapping[str, Tool]:
    if callable(functions) or isinstance(functions, str | Mapping) or not isinstance(functions, Iterable):
        raise _checks.wrong_type(name, "a list of functions", functions)
    tools: dict[str, Tool] = {}
    for tool in map(Tool, functions):
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"two tools are named {tool.name}")
    return tools


def digest(tools: Mapping[str, Tool]) -> str:
    from hashlib import sha256

    return sha256(_wire.dumps([(name, tool.description, tool.schema) for name, tool in tools.items()])).hexdigest()[:16]


def content(value: object) -> list[Json]:
    """Text as it is, an image as data, a list that has an image part by part, and all else as JSON."""
    if isinstance(value, list | tuple) and any(isinstance(part, Attachment) for part in value):
        return [block for part in value for block in content(part)]
    if isinstance(value, Attachment):
        if value.media_type.startswith("image/"):
            data = b2a_base64(value.data, newline=False).decode("ascii")
            return [{"type": "image", "mimeType": value.media_type, "data": data}]
        if not value.media_type.startswith("text/"):
            raise TypeError(f"a tool cannot return {value.media_type}")
        value = value.data.decode("utf-8-sig", "replace")
    return [{"type": "text", "text": value if isinstance(value, str) else _wire.dumps(value).decode()}]
