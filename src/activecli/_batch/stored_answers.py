"""The typed value of an answer in the journal. No validator ever runs on a value that has been through it already."""

from __future__ import annotations

import copy
import dataclasses
import types
import typing
from collections import abc
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, get_args, get_origin

import msgspec

from activecli import _wire
from activecli._typed import schemas
from activecli._typed.output import Output, _find_json
from activecli.results import Result, _plain

_RECORD_MARKS = "model_construct", "__struct_fields__", "__dataclass_fields__", "__attrs_attrs__"


class LostAnswerError(ValueError):
    """The stored form of a value does not tell what the value was, though its type may be the same."""


def snapshot(value: Any, owners: tuple[int, ...] = ()) -> Any:
    """A value as JSON-like data, field by field, so that no serializer alters or drops any of it."""
    if id(value) in owners:  # a link back to a parent, which a validator has set
        return None
    inner = partial(snapshot, owners=(*owners, id(value)))
    if fields := _fields(value):
        return {key: inner(getattr(value, name, None)) for key, name in fields.items()}
    if isinstance(value, dict):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=repr)
    with suppress(Exception):  # What JSON cannot hold is left to the validator that made it.
        return _plain(value)


def from_answer(
    output: Output, kind: Any, text: str, answer: object, first: Any, view: abc.Callable[[Any], Any] = snapshot
) -> Any:
    """Validate the model's own answer, as when it was given. Raises if it no longer fits.

    What the answer does not decide, such as a default that is the time, is taken from `first`, the `view` of the value
    that was made then.
    """
    value = output.decode(text, answer)
    if isinstance(kind, abc.Mapping) or (now := view(value)) == first:
        return value
    given = _find_json(text) if answer is None else answer
    if output._wrapped and isinstance(given, dict):
        given = given.get(schemas.WRAPPER, given)
    return _restore(kind, value, _Forms(first, now, view(output.decode(text, answer)), given))


def from_validated(output: Output, kind: Any, result: Result[Any]) -> Any:
    """The value of a record of version 1, which holds what validation made of the answer. Raises if it does not fit."""
    if isinstance(kind, abc.Mapping):
        return output._shape.convert(result.output)
    try:  # Most often the text is the model's own answer.
        value = from_answer(output, kind, result.text, None, result.output, _plain)
        if _plain(value) == result.output:
            return value
    except Exception:
        with suppress(*_wire.REJECTED):
            if msgspec.json.decode(_wire.scrub(result.text)) == result.output:
                raise TypeError("the type has changed") from None
    return _rebuild(kind, result.output)


class _Forms(typing.NamedTuple):
    """One part of a typed answer as JSON-like data. A form that lacks the part has `None`."""

    first: Any
    now: Any
    again: Any
    """From a second validation, which shows what a validator makes up each time."""
    given: Any

    def at(self, key: str | int) -> _Forms:
        def part(form: Any) -> Any:
            with suppress(LookupError, TypeError):
                return form[key]

        return _Forms(*map(part, self))


def _restore(kind: Any, value: Any, forms: _Forms) -> Any:
    """A copy of a value in which the parts that the model's answer does not decide are as they were at first."""
    first, now = forms.first, forms.now
    if now == first:
        return value
    if getattr(value, "__pydantic_root_model__", False):
        inner = forms.at("root")._replace(given=forms.given) if now == snapshot(value) else forms
        return value.model_construct(_restore(_field_type(value, "root"), value.root, inner))
    if (fields := _fields(value)) and isinstance(first, dict):
        value = copy.copy(value)
        assign: Any = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
        for key, name in fields.items():
            if key in first:
                assign(value, name, _restore(_field_type(value, name), getattr(value, name, None), forms.at(key)))
        return value
    if isinstance(value, list | tuple | dict) and type(first) is type(now) and len(first) == len(now) == len(value):
        if not isinstance(value, dict):
            items = [_restore(Any, item, forms.at(place)) for place, item in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        if first.keys() == now.keys():
            pairs = zip(value.items(), now, strict=True)
            return {key: _restore(Any, item, forms.at(stored)) for (key, item), stored in pairs}
    if forms.given is None or now != forms.again:
        for one in kind, type(value):
            with suppress(Exception):
                if type(made := _rebuild(one, first)) is type(value) or None in (first, value):
                    return made
    return value


def _fields(value: Any) -> dict[str, str]:
    """The attributes of a model, Struct, dataclass or attrs instance, by the keys under which they are stored."""
    cls = type(value)
    if hasattr(cls, "model_construct"):
        return {field.serialization_alias or name: name for name, field in cls.model_fields.items()}
    if isinstance(value, msgspec.Struct):
        return dict(zip(cls.__struct_encode_fields__, cls.__struct_fields__, strict=True))
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else getattr(cls, "__attrs_attrs__", ())
    return {field.name: field.name for field in fields}


def _field_type(value: Any, name: str) -> Any:
    cls = type(value)
    return cls.model_fields[name].annotation if hasattr(cls, "model_construct") else _hints(cls).get(name, Any)


def _rebuild(kind: Any, value: Any) -> Any:
    """Turn the JSON of a value back into its type, with no validator or constraint. Raises if its form is another."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Annotated, typing.Required, typing.NotRequired, typing.Final):
        return _rebuild(arguments[0], value)
    if inner := getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None):  # a NewType, or an alias
        return _rebuild(inner, value)
    if origin in (typing.Union, types.UnionType):
        fits, errors = [], []
        for member in arguments:
            try:
                fits.append(_rebuild(member, value))
            except Exception as error:
                errors.append(error)
        if not fits:
            raise max(errors, key=lambda error: isinstance(error, LostAnswerError))
        return min(fits, key=lambda fit: _wire.dumps(fit) != _wire.dumps(value))
    if not isinstance(origin, type):
        return msgspec.convert(value, kind)
    if issubclass(origin, PurePath):
        return origin(value)
    if any(hasattr(origin, mark) for mark in _RECORD_MARKS):
        try:
            is_model = hasattr(origin, "model_construct")
            return _model(origin, value) if is_model else _instance(origin, _hints(kind), value)
        except msgspec.ValidationError as error:
            if _alters_fields(origin):
                raise LostAnswerError from error
            raise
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

        if hasattr(origin, "get_secret_value"):  # It was stored as stars.
            raise LostAnswerError
        return pydantic.TypeAdapter(kind).validate_python(value)
    return msgspec.convert(value, kind)


def _alters_fields(cls: Any) -> bool:
    """Whether a class has code of its own, which may give a field another type or form than the declared one."""
    if hasattr(cls, "__post_init__") or hasattr(cls, "__attrs_attrs__"):
        return True
    marks = (mark for field in getattr(cls, "model_fields", {}).values() for mark in field.metadata)
    decorators = getattr(cls, "__pydantic_decorators__", None)
    names = "validators", "field_validators", "model_validators", "field_serializers", "model_serializers"
    return any(getattr(decorators, name, None) for name in names) or any(hasattr(mark, "func") for mark in marks)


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
        stored = field.serialization_alias or name
        if field.exclude and stored not in rest:
            raise LostAnswerError
        if stored in rest or field.is_required():
            fields[name] = _rebuild(field.annotation, rest.pop(stored))
    extra = {name: item for name, item in rest.items() if name not in model.model_computed_fields}
    made = model.model_construct(**extra | fields)
    if _alters_fields(model) and any(value.get(key, item) != item for key, item in _plain(made).items()):
        raise LostAnswerError  # A serializer stored another value than the field had.
    return made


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
