"""Checks of arguments, so that a wrong one raises at the line that gave it, and always in the same words."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar, get_args

_T = TypeVar("_T")

Check: TypeAlias = Callable[[str, Any], Any]
"""Takes an argument's name and value, and returns the value to keep."""


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    # The value stays out of the message: it may be a secret.
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def instance(name: str, value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise wrong_type(name, f"{'an' if kind.__name__[0] in 'aeiouAEIOU' else 'a'} {kind.__name__}", value)
    return value


def boolean(name: str, value: object) -> bool:
    return instance(name, value, bool)


def one_of(literal: object) -> Check:
    def check(name: str, value: object) -> object:
        if instance(name, value, str) not in get_args(literal):
            raise ValueError(f"{name} must be one of {', '.join(get_args(literal))}, not {value!r}")
        return value

    return check


def each(check: Check, wanted: str = "a list") -> Callable[[str, object], tuple[Any, ...]]:
    def check_all(name: str, values: object) -> tuple[Any, ...]:
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise wrong_type(name, wanted, values)
        return tuple(check(f"each of {name}", value) for value in values)

    return check_all


def number(name: str, value: object, *, zero: bool = False) -> float:
    """A finite number above zero, or with `zero` also equal to it."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise wrong_type(name, "a number", value)
    if not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        raise ValueError(f"{name} must be finite and {'at least' if zero else 'more than'} 0, not {value}")
    return value


def seconds(name: str, value: object, *, zero: bool = False) -> float | None:
    """A time limit, where `None` and infinity both mean that there is none."""
    return None if value is None or value == math.inf else number(name, value, zero=zero)


def count(name: str, value: object, *, least: int = 1) -> int:
    whole = instance(name, value, int)
    if whole < least:
        raise ValueError(f"{name} must be at least {least}, not {whole}")
    return whole


def callback(name: str, value: _T) -> _T:
    if value is not None and not callable(value):
        raise wrong_type(name, "callable", value)
    return value


def plain_callback(name: str, value: _T) -> _T:
    """One that is called where nothing can await it."""
    if callback(name, value) is not None:
        from inspect import iscoroutinefunction

        if iscoroutinefunction(value):
            raise TypeError(f"{name} must be a plain function: an async one would never be awaited")
    return value


def argument(name: str, value: object) -> str:
    """A string or path that the operating system can pass to a process."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise wrong_type(name, "a str or a path", value)
    if "\0" in text:
        raise ValueError(f"{name} must not contain a NUL character")
    return text


def arguments(name: str, values: object) -> tuple[str, ...]:
    return each(argument, "a list of strings")(name, values)


def word(name: str, value: object) -> str:
    """A name, such as a model's, that no CLI could take for a flag."""
    text = instance(name, value, str).strip()
    if not text or text.startswith("-") or not text.isprintable():
        raise ValueError(f"{name} must be printable, not blank, and not start with '-': got {text[:80]!r}")
    return text


class Frozen:
    """A value that sets its fields through `vars()`, is compared and hashed by them, and has a `replace()`."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen: use replace({name}=...)")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), frozenset(vars(self).items())))


class FrozenMap(Mapping[str, _T]):
    """A mapping that can be hashed and pickled, for the fields of frozen values."""

    def __init__(self, items: Mapping[str, _T] | None = None) -> None:
        self._items = dict(items or {})

    def __getitem__(self, key: str) -> _T:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        """Keys alone: these mappings hold environments, headers and settings."""
        return repr(dict.fromkeys(self._items, "***"))


def freeze(value: Any) -> Any:
    """A deep, hashable copy of JSON-like data."""
    if isinstance(value, Mapping):
        return FrozenMap({key: freeze(item) for key, item in value.items()})
    return tuple(map(freeze, value)) if isinstance(value, list | tuple) else value


def merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Two layers of configuration, joined table by table."""
    merged = dict(below)
    for key, value in above.items():
        tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if tables else value
    return merged


def environment(name: str, value: object) -> FrozenMap[Any]:
    """Variables for a child, where `None` removes one."""
    if not isinstance(value, Mapping):
        raise wrong_type(name, "a mapping", value)
    for key in value:
        if not argument(f"each name in {name}", key) or "=" in key:
            raise ValueError(f"a name in {name} is empty or contains '='")
    return FrozenMap({key: None if item is None else argument(f"{name}[{key!r}]", item) for key, item in value.items()})


def raisable(error: BaseException) -> BaseException:
    """An error from a user's function, in a form that does not pass for a cancellation or the end of an iteration."""
    ordinary = isinstance(error, Exception | SystemExit | KeyboardInterrupt)
    if ordinary and not isinstance(error, StopIteration | StopAsyncIteration):
        return error
    wrapped = RuntimeError(f"a handler or another function that was given to activecli raised {type(error).__name__}")
    wrapped.__cause__ = error
    return wrapped
