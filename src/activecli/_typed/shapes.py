"""A Python type, or a JSON Schema, as a schema and a way to check a JSON value against it.

msgspec does the work. It hands back pydantic's models, and the unions that it cannot tell apart, through its hooks.
"""

from __future__ import annotations

import re
import types
import typing
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal

import msgspec

from activecli import _wire
from activecli._wire import Json


class Mismatch(Exception):
    """A value does not fit."""

    def __init__(self, problem: str, path: str = "$") -> None:
        super().__init__(f"{problem}, at {path}")
        self.problem = problem
        self.path = path


class _AnyInstance(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return True


def _is_pydantic(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_core_schema__")


def _prepared(kind: Any) -> Any:
    """The type, with a stand-in for each union that msgspec refuses, and text in `Annotated` as a description."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if type(kind).__name__ == "TypeAliasType" or origin in (None, Literal):
        return kind
    if origin is Annotated:
        notes = [msgspec.Meta(description=note) if isinstance(note, str) else note for note in arguments[1:]]
        return Annotated[(_prepared(arguments[0]), *notes)]
    members = tuple(map(_prepared, arguments))
    if origin not in (typing.Union, types.UnionType):
        return kind if members == arguments else origin[members]
    union = typing.Union[members]  # type: ignore[valid-type]  # noqa: UP007
    try:
        msgspec.json.Decoder(union)
    except TypeError:
        return _AnyInstance("Union", (), {"members": members})
    return union


def _needs_pydantic(kind: Any, seen: set[type]) -> bool:
    """Whether the type has constraints of pydantic's outside its models, which msgspec would pass over."""
    if type(kind).__module__.startswith(("pydantic.", "annotated_types")) and not isinstance(kind, type):
        return True
    parts = list(typing.get_args(kind))
    if isinstance(kind, type) and kind not in seen and not hasattr(kind, "model_fields"):
        seen.add(kind)
        if _is_pydantic(kind) or kind.__module__.startswith("pydantic."):
            return True
        parts += typing.get_type_hints(kind, include_extras=True).values()
    return any(_needs_pydantic(part, seen) for part in parts)


def _whole_numbers(value: Any) -> Any:
    """To JSON Schema, 2.0 is an integer."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


class Shape:
    """Raises `TypeError` for a type that has no schema."""

    def __init__(self, kind: Any, what: str) -> None:
        self._definitions: Json = {}
        try:
            foreign = _needs_pydantic(kind, set())
            self._kind = _AnyInstance("Checked", (), {"checked": kind}) if foreign else _prepared(kind)
            self.schema = self._schema(self._kind)
            msgspec.json.Decoder(self._kind)
        except Exception as error:  # also NameError from an annotation, and pydantic's own errors
            raise TypeError(f"{what} has no JSON Schema: {error}") from error
        if self._definitions:
            self.schema["$defs"] = self._definitions

    def _schema(self, kind: Any) -> Json:
        return self._share(msgspec.json.schema(kind, schema_hook=self._other_schema))

    def _other_schema(self, kind: Any) -> Json:
        if issubclass(kind, PurePath):
            return {"type": "string"}
        if isinstance(kind, _AnyInstance) and "members" in vars(kind):
            return {"anyOf": list(map(self._schema, vars(kind)["members"]))}
        if not _is_pydantic(kind) and not isinstance(kind, _AnyInstance):
            raise NotImplementedError
        import pydantic

        return self._share(pydantic.TypeAdapter(vars(kind).get("checked", kind)).json_schema())

    def _share(self, schema: Json) -> Json:
        merge_definitions(self._definitions, schema)
        return schema

    def convert(self, value: object) -> Any:
        try:
            return _convert(value, self._kind)
        except Mismatch as mismatch:
            if "`float`" not in mismatch.problem:
                raise
        return _convert(_whole_numbers(value), self._kind)


def merge_definitions(definitions: Json, schema: Json) -> None:
    """Move a schema's `$defs` to those of the document that will hold it."""
    for name, definition in schema.pop("$defs", {}).items():
        if definitions.setdefault(name, definition) != definition:
            raise TypeError(f"two different types are named {name}")


def _convert(value: object, kind: Any) -> Any:
    inner: list[Mismatch] = []

    def convert_other(other: Any, part: object) -> Any:
        try:
            if issubclass(other, PurePath):
                return other(_convert(part, str))
            if isinstance(other, _AnyInstance):
                own = vars(other)
                return _convert_union(part, other) if "members" in own else _convert_pydantic(part, own["checked"])
            return _convert_pydantic(part, other)
        except Mismatch as mismatch:
            inner.append(mismatch)
            raise ValueError(mismatch.problem) from None

    try:
        return msgspec.json.decode(_wire.dumps(value), type=kind, dec_hook=convert_other)
    except msgspec.ValidationError as error:
        found = re.fullmatch(r"(?s)(.*) - at (?:`key` in )?`(\$.*)`", str(error))
        problem, path = found.groups() if found else (str(error), "$")
        raise Mismatch(problem, path + (inner[-1].path[1:] if inner else "")) from None


def _convert_union(value: object, union: type) -> Any:
    """Of the members that fit, the first that keeps all of the value; else the first."""
    fits, mismatches = [], []
    for member in vars(union)["members"]:
        try:
            fits.append(_convert(value, member))
        except Mismatch as mismatch:
            mismatches.append(mismatch)
    if not fits:
        raise max(mismatches, key=lambda mismatch: len(mismatch.path))
    if len(fits) > 1 and isinstance(value, dict):
        return max(fits, key=lambda fit: len(value.keys() & _wire.as_object(_wire.loads(_wire.dumps(fit))).keys()))
    return fits[0]


def _convert_pydantic(value: object, kind: Any) -> Any:
    import pydantic

    try:
        return pydantic.TypeAdapter(kind).validate_json(_wire.dumps(value))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise Mismatch(first["msg"], _path(first["loc"])) from None


def _path(steps: typing.Iterable[str | int]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


class SchemaShape:
    """A plain JSON Schema. Values stay as JSON gives them."""

    def __init__(self, schema: Mapping[str, Any], what: str) -> None:
        import jsonschema
        from referencing import Registry

        from activecli._typed import schemas

        self.schema: Json = _wire.loads(_wire.dumps(schema))
        kind = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"{what} is not a valid JSON Schema: {error.message}, at {error.json_path}") from None
        self._validator = kind(self.schema, registry=Registry())  # an empty registry fetches nothing

        def check_reference(node: Json) -> Json:
            reference = node.get("$ref")
            local = isinstance(reference, str) and (reference == "#" or reference.startswith("#/"))
            if reference is not None and not (local and schemas.resolve({"$ref": reference}, self.schema)):
                raise ValueError(f"{what} refers to {reference!r}, which is not a part of it")
            return node

        schemas.rewrite(self.schema, check_reference)

    def convert(self, value: Any) -> Any:
        from jsonschema.exceptions import best_match

        if error := best_match(self._validator.iter_errors(value)):
            raise Mismatch(error.message[:500], _path(error.absolute_path))
        return value
