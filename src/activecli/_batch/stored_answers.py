"""The typed value of an answer in the journal. No validator ever runs on a value that has been through it already."""

from __future__ import annotations

import dataclasses
import types
import typing
from collections import abc
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, get_args, get_origin

import msgspec

from activecli import _wire
from activecli._typed.output import Output
from activecli.results import Result, _plain


def from_answer(output: Output, kind: Any, result: Result[Any], answer: object) -> Any:
    """Validate the model's own answer, as when it was given. Raises if it no longer fits."""
    value = output.decode(result.text, answer)
    with suppress(Exception):
        made = _plain(value)
        # A type that makes another value each time, as with a random default, gets the one that it made first.
        if made != result.output and made != _plain(output.decode(result.text, answer)):
            return _rebuild(kind, result.output)
    return value


def from_validated(output: Output, kind: Any, result: Result[Any]) -> Any:
    """The value of a record of version 1, which holds what validation made of the answer. Raises if it does not fit."""
    if isinstance(kind, abc.Mapping):
        return output._shape.convert(result.output)
    try:
        value = output.decode(result.text)  # Most often the text is the model's own answer.
        if _plain(value) == result.output:
            return value
    except Exception:
        if _wire.loads(_wire.scrub(result.text).encode()) == result.output:  # so it is the type that has changed
            raise
    return _rebuild(kind, result.output)


def _rebuild(kind: Any, value: Any) -> Any:
    """Turn the JSON of a value back into its type, with no validator or constraint. Raises if its form is another."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Annotated, typing.Required, typing.NotRequired, typing.Final):
        return _rebuild(arguments[0], value)
    if inner := getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None):  # a NewType, or an alias
        return _rebuild(inner, value)
    if origin in (typing.Union, types.UnionType):
        fits = []
        for member in arguments:
            with suppress(Exception):
                fits.append(_rebuild(member, value))
        return min(fits, key=lambda fit: _wire.dumps(fit) != _wire.dumps(value))
    if not isinstance(origin, type):
        return msgspec.convert(value, kind)
    if hasattr(origin, "model_construct"):
        return _model(origin, value)
    if issubclass(origin, PurePath):
        return origin(value)
    if issubclass(origin, msgspec.Struct) or dataclasses.is_dataclass(origin) or hasattr(origin, "__attrs_attrs__"):
        return _instance(origin, _hints(kind), value)
    if issubclass(origin, abc.Mapping) and arguments and not hasattr(origin, "__total__"):
        keys = msgspec.convert(
            dict.fromkeys(value), types.GenericAlias(dict, (_bare(arguments[0]), None)), str_keys=True
        )
        return {key: _rebuild(arguments[1], item) for key, item in zip(keys, value.values(), strict=True)}
    if issubclass(origin, dict) and hasattr(origin, "__total__"):  # a TypedDict
        hints, required = _hints(kind), vars(origin)["__required_keys__"]
        return {name: _rebuild(hint, value[name]) for name, hint in hints.items() if name in value or name in required}
    if issubclass(origin, tuple) and hasattr(origin, "_fields"):
        return origin(*(_rebuild(*pair) for pair in zip(_hints(kind).values(), value, strict=True)))
    if issubclass(origin, abc.Collection) and arguments:
        items = msgspec.convert(value, list)
        kinds = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(items)
        build: Any = origin if origin in (tuple, frozenset) else set if issubclass(origin, abc.Set) else list
        return build(_rebuild(*pair) for pair in zip(kinds, items, strict=True))
    if origin.__module__.startswith("pydantic"):  # such as a URL
        import pydantic

        return pydantic.TypeAdapter(kind).validate_python(value)
    return msgspec.convert(value, kind)


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _hints(kind: Any) -> dict[str, Any]:
    """The types of a class's fields, with the arguments of a generic class filled in."""
    origin = get_origin(kind) or kind
    given = dict(zip(getattr(origin, "__parameters__", ()), get_args(kind), strict=False))

    def filled(hint: Any) -> Any:
        if get_origin(hint) and (parameters := getattr(hint, "__parameters__", ())):
            return hint[tuple(given.get(one, Any) for one in parameters)]
        return given.get(hint, Any) if isinstance(hint, typing.TypeVar) else hint

    return {name: filled(hint) for name, hint in typing.get_type_hints(origin).items()}


def _model(model: Any, value: Any) -> Any:
    """A pydantic model. It was stored under its serialization aliases."""
    if model.__pydantic_root_model__:
        return model.model_construct(_rebuild(model.model_fields["root"].annotation, value))
    rest, fields = dict(msgspec.convert(value, dict)), {}
    for name, field in model.model_fields.items():
        if (stored := field.serialization_alias or name) in rest or field.is_required():
            fields[name] = _rebuild(field.annotation, rest.pop(stored))
    extra = {name: item for name, item in rest.items() if name not in model.model_computed_fields}
    return model.model_construct(**extra | fields)


def _instance(cls: Any, hints: dict[str, Any], value: Any) -> Any:
    """A dataclass, an attrs class or a Struct."""
    if issubclass(cls, msgspec.Struct):
        config, stored = cls.__struct_config__, cls.__struct_encode_fields__
        if config.array_like:
            value = dict(zip([config.tag_field, *stored] if config.tag_field else stored, value, strict=False))
        if config.tag_field and value[config.tag_field] != config.tag:
            raise ValueError("it has the tag of another class")
        names = zip(cls.__struct_fields__, stored, strict=True)
        fields = {name: _rebuild(hints[name], value[key]) for name, key in names if key in value}
        made = cls(**fields)  # A Struct cannot be made without its `__post_init__`, so what that did is undone.
        for name, key in zip(cls.__struct_fields__, stored, strict=True):
            if key in value:
                msgspec.structs.force_setattr(made, name, _rebuild(hints[name], value[key]))
        return made
    made, value = object.__new__(cls), msgspec.convert(value, dict)
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls.__attrs_attrs__:
        if field.name in value or not isinstance(field, dataclasses.Field):
            item = _rebuild(hints[field.name], value[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            item = field.default_factory()
        elif (item := field.default) is dataclasses.MISSING:
            raise KeyError(field.name)
        object.__setattr__(made, field.name, item)
    return made
