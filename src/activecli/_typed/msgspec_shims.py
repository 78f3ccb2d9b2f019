"""Stand-ins for the types that msgspec cannot read as they are. It hands each back through its hooks.

They are for a union whose members it cannot tell apart, a class that has such a union or a description somewhere in
its fields, and a type with constraints of pydantic's. Any other type is left alone.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import re
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from typing_extensions import ReadOnly, is_typeddict

_QUALIFIERS = typing.Required, typing.NotRequired, ReadOnly, typing.Final
_STRUCT_OPTIONS = "tag", "tag_field", "array_like", "forbid_unknown_fields"


class StandIn(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks what a hook returns


class Checked(StandIn):
    """A type that pydantic reads."""

    original: Any


class Choice(StandIn):
    """A union whose members are tried in turn."""

    members: tuple[Any, ...]


class Record(StandIn):
    """A class whose fields are read into `mirror`, a Struct of the same name, and then given to its constructor."""

    original: type
    mirror: type[msgspec.Struct]

    def build(cls, read: msgspec.Struct) -> object:
        values = msgspec.structs.asdict(read).items()
        return cls.original(**{name: value for name, value in values if value is not msgspec.UNSET})


def is_pydantic(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_core_schema__")


def prepare(kind: Any) -> Any:
    """The type as msgspec is to be given it."""
    if any(map(_needs_pydantic, _parts(kind, set()))):
        return Checked("Checked", (), {"original": kind})
    return _prepare(kind, {})


def _needs_pydantic(part: Any) -> bool:
    """Whether it is a constraint of pydantic's outside its models, which msgspec would pass over."""
    if not isinstance(part, type):
        return type(part).__module__.startswith(("pydantic.", "annotated_types"))
    return not hasattr(part, "model_fields") and (is_pydantic(part) or part.__module__.startswith("pydantic."))


def _is_alias(kind: Any) -> bool:
    return type(kind).__name__ == "TypeAliasType"  # that of typing, or that of typing_extensions


def _parts(kind: Any, seen: set[Any]) -> Iterator[Any]:
    """The type and all that it is made of, annotations included, short of the inside of pydantic's models."""
    yield kind
    inner, named = list(typing.get_args(kind)), typing.get_origin(kind) or kind
    if (isinstance(named, type) or _is_alias(named)) and named not in seen and not hasattr(named, "model_fields"):
        seen.add(named)
        inner += [named.__value__] if _is_alias(named) else typing.get_type_hints(named, include_extras=True).values()
    for part in inner:
        yield from _parts(part, seen)


def _is_readable(kind: Any) -> bool:
    try:
        msgspec.json.Decoder(kind)
    except TypeError:
        return False
    return True


def _is_described(part: Any) -> bool:
    return typing.get_origin(part) is Annotated and any(isinstance(note, str) for note in part.__metadata__)


def _prepare(kind: Any, records: dict[Any, Record]) -> Any:
    if _is_readable(kind) and not any(map(_is_described, _parts(kind, set()))):
        return kind
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if _is_alias(kind):
        return _prepare(kind.__value__, records)
    if origin is Annotated:
        notes = [msgspec.Meta(description=note) if isinstance(note, str) else note for note in arguments[1:]]
        return Annotated[(_prepare(arguments[0], records), *notes)]
    if kind in records:
        return records[kind]
    if (hints := _field_types(origin or kind, arguments)) is not None:
        record = records[kind] = Record("Record", (), {"original": origin or kind})  # first, as a field may refer to it
        record.mirror = _mirror(kind, hints, records)
        return record
    if origin in (None, Literal):
        return kind
    members = tuple(_prepare(argument, records) for argument in arguments)
    if origin not in (typing.Union, types.UnionType):
        return origin[members]
    union = typing.Union[members]  # type: ignore[valid-type]  # noqa: UP007
    return union if _is_readable(union) else Choice("Choice", (), {"members": members})


def _field_types(cls: Any, arguments: tuple[Any, ...]) -> dict[str, Any] | None:
    """`None` unless it is a class with fields, each of whose types is known."""
    with_fields = hasattr(cls, "__struct_fields__") or hasattr(cls, "_fields") or dataclasses.is_dataclass(cls)
    if not isinstance(cls, type) or not (with_fields or is_typeddict(cls)):
        return None
    hints, given = typing.get_type_hints(cls, include_extras=True), {}
    if arguments:
        given = dict(zip(cls.__parameters__, arguments, strict=True))  # type: ignore[attr-defined]
    for name, hint in hints.items():
        variables = (
            (hint,) if isinstance(hint, TypeVar) else typing.get_args(hint) and getattr(hint, "__parameters__", ())
        )
        if any(variable not in given for variable in variables):  # as when a base class binds it
            return None
        if variables:
            hints[name] = given[hint] if isinstance(hint, TypeVar) else hint[tuple(map(given.get, variables))]
    return hints


def _mirror(kind: Any, hints: dict[str, Any], records: dict[Any, Record]) -> type[msgspec.Struct]:
    cls = typing.get_origin(kind) or kind
    options: dict[str, Any] = {"array_like": issubclass(cls, tuple)}
    if issubclass(cls, msgspec.Struct):
        options = {name: getattr(cls.__struct_config__, name) for name in _STRUCT_OPTIONS}
        options["rename"] = dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
    fields = [
        (name, _prepare(_unqualified(hints.get(name, Any)), records), default)
        for name, default in _defaults(cls, hints).items()
    ]
    doc = cls.__doc__ or ""
    return msgspec.defstruct(
        cls.__name__ if kind is cls else re.sub(r"\W+", "_", re.sub(r"[\w<>]+\.", "", repr(kind))),
        fields,
        kw_only=True,
        namespace={"__doc__": None if doc.startswith(f"{cls.__name__}(") else doc},  # that one was generated
        **options,
    )


def _defaults(cls: Any, hints: dict[str, Any]) -> dict[str, Any]:
    """For each field: no default, one that the schema can show, or `UNSET`, which leaves it to the class."""
    if is_typeddict(cls):
        return {name: msgspec.NODEFAULT if _is_required(cls, name, hints[name]) else msgspec.UNSET for name in hints}
    defaults = {}
    for name, parameter in inspect.signature(cls).parameters.items():
        shown = isinstance(parameter.default, str | int | float | enum.Enum | None)
        optional = parameter.default if shown else msgspec.UNSET
        defaults[name] = msgspec.NODEFAULT if parameter.default is parameter.empty else optional
    return defaults


def _is_required(cls: Any, name: str, hint: Any) -> bool:
    """The class's own list is wrong where its annotations are strings."""
    while (origin := typing.get_origin(hint)) in (*_QUALIFIERS, Annotated):
        if origin in (typing.Required, typing.NotRequired):
            return origin is typing.Required
        hint = typing.get_args(hint)[0]
    return name in cls.__required_keys__


def _unqualified(hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return Annotated[(_unqualified(arguments[0]), *arguments[1:])]
    return _unqualified(arguments[0]) if origin in _QUALIFIERS else hint
