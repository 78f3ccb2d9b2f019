"""A Python type, or a JSON Schema, as a schema and a way to check a JSON value against it.

msgspec does the work. It hands back paths, pydantic's models and the stand-ins through its hooks.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import msgspec

from activecli import _wire
from activecli._typed import schemas
from activecli._typed.msgspec_shims import Checked, Choice, Record, is_pydantic, prepare
from activecli._wire import Json


class Mismatch(Exception):
    """A value does not fit."""

    def __init__(self, problem: str, path: str = "$") -> None:
        super().__init__(f"{problem}, at {path}")
        self.problem = problem
        self.path = path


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
        self._described: set[Record] = set()
        try:
            self._kind = prepare(kind)
            self.schema = self._schema(self._kind)
        except Exception as error:  # also NameError from an annotation, and pydantic's own errors
            raise TypeError(f"{what} has no JSON Schema: {error}") from error
        if self._definitions:
            self.schema["$defs"] = self._definitions

    def _schema(self, kind: Any) -> Json:
        msgspec.json.Decoder(kind)  # it refuses some types that have a schema
        return self._share(msgspec.json.schema(kind, schema_hook=self._other_schema))

    def _other_schema(self, kind: Any) -> Json:
        if isinstance(kind, Choice):
            return {"anyOf": list(map(self._schema, kind.members))}
        if isinstance(kind, Record):
            if kind not in self._described:
                self._described.add(kind)
                self._schema(kind.mirror)
            return {"$ref": f"#/$defs/{kind.mirror.__name__}"}
        if issubclass(kind, PurePath):
            return {"type": "string"}
        if not is_pydantic(kind) and not isinstance(kind, Checked):
            raise TypeError(f"the type {kind.__name__} cannot be read from JSON")
        # Under names of their own, as a type that is also used outside the model is described there in other words.
        schema = _adapter(kind).json_schema(ref_template="#/$defs/model_{model}")
        schema["$defs"] = {f"model_{name}": definition for name, definition in schema.get("$defs", {}).items()}
        return self._share(schema)

    def _share(self, schema: Json) -> Json:
        merge_definitions(self._definitions, schema)
        return schema

    def convert(self, value: object) -> Any:
        try:
            return _Reader().read(value, self._kind)
        except Mismatch as mismatch:
            if "`float`" not in mismatch.problem:
                raise
        return _Reader().read(_whole_numbers(value), self._kind)


def merge_definitions(definitions: Json, schema: Json) -> None:
    """Move a schema's `$defs` to those of the document that will hold it."""
    for name, definition in schema.pop("$defs", {}).items():
        if definitions.setdefault(name, definition) != definition:
            raise TypeError(f"two different types are named {name}")


class _Reader:
    """Reads one value. It remembers what did not fit, or a recursive union would take exponential time."""

    def __init__(self) -> None:
        self._misfits: dict[tuple[int, bytes], Mismatch] = {}

    def read(self, value: object, kind: Any) -> Any:
        text = _wire.dumps(value)
        if known := self._misfits.get((id(kind), text)):
            raise known
        inner: list[Mismatch] = []

        def hook(other: Any, part: object) -> Any:
            try:
                return self._read_other(part, other)
            except Mismatch as mismatch:
                inner.append(mismatch)
                raise ValueError(mismatch.problem) from None

        try:
            return msgspec.json.decode(text, type=kind, dec_hook=hook)
        except msgspec.ValidationError as error:
            found = re.fullmatch(r"(?s)(.*) - at (?:`key` in )?`(\$.*)`", str(error))
            problem, path = found.groups() if found else (str(error), "$")
            misfit = self._misfits[id(kind), text] = Mismatch(problem, path + (inner[-1].path[1:] if inner else ""))
            raise misfit from None

    def _read_other(self, value: object, kind: Any) -> Any:
        if isinstance(kind, Choice):
            return self._choose(value, kind.members)
        if isinstance(kind, Record):
            return kind.build(self.read(value, kind.mirror))
        if issubclass(kind, PurePath):
            return kind(self.read(value, str))
        import pydantic

        try:
            return _adapter(kind).validate_json(_wire.dumps(value))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise Mismatch(first["msg"], _path(first["loc"])) from None

    def _choose(self, value: object, members: Iterable[Any]) -> Any:
        """Of the members that fit, the first that drops the fewest of the value's properties."""
        fits, mismatches = [], []
        for member in members:
            try:
                fit = self.read(value, member)
            except Mismatch as mismatch:
                mismatches.append(mismatch)
                continue
            dropped = _wire.as_object(value).keys() - _wire.as_object(_wire.loads(_wire.dumps(fit))).keys()
            if not dropped:
                return fit
            fits.append((len(dropped), fit))
        if not fits:
            raise max(mismatches, key=lambda mismatch: len(mismatch.path))
        return min(fits, key=lambda pair: pair[0])[1]


def _adapter(kind: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(kind.original if isinstance(kind, Checked) else kind)


def _path(steps: Iterable[str | int]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


class SchemaShape:
    """A plain JSON Schema. Values stay as JSON gives them."""

    def __init__(self, schema: Mapping[str, Any], what: str) -> None:
        import jsonschema
        from referencing import Registry

        self.schema: Json = _wire.loads(_wire.dumps(schema))
        kind = jsonschema.validators.validator_for(self.schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"{what} is not a valid JSON Schema: {error.message}, at {error.json_path}") from None
        self._validator = kind(self.schema, registry=Registry())  # an empty registry fetches nothing

        def check_reference(node: Json) -> Json:
            reference = node.get("$ref")
            if reference is not None and schemas.target(reference, self.schema) is None:
                raise ValueError(f"{what} refers to {reference!r}, which is not a part of it")
            return node

        schemas.rewrite(self.schema, check_reference)

    def convert(self, value: Any) -> Any:
        from jsonschema.exceptions import best_match

        if error := best_match(self._validator.iter_errors(value)):
            raise Mismatch(error.message[:500], _path(error.absolute_path))
        return value
