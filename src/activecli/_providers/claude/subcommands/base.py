"""Subcommands as tables: a field is an operand or a flag, and both its check and its arguments follow from that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from os import PathLike
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar, dataclass_transform

from activecli import _checks
from activecli._checks import Check
from activecli.subcommand import CommandOutput, Subcommand

_T = TypeVar("_T")

Path: TypeAlias = str | PathLike[str]
Scope: TypeAlias = Literal["local", "user", "project"]


def operand(name: str, value: object) -> str:
    """A name or a path that the CLI cannot take for a flag."""
    text = _checks.argument(name, value)
    if not text.strip() or text.startswith("-"):
        raise ValueError(f"{name} must not be blank or start with '-'")
    return text


operands = _checks.each(operand)


def table(separator: str) -> Check:
    """For a mapping whose items go out as the key, `separator` and the value."""

    def check(name: str, value: object) -> object:
        if not isinstance(value, Mapping):
            raise _checks.wrong_type(name, "a mapping", value)
        for key in value:
            if separator[0] in operand(f"each name in {name}", key):
                raise ValueError(f"a name in {name} contains {separator[0]!r}")
        return _checks.FrozenMap({key: _checks.argument(f"{name}[{key!r}]", item) for key, item in value.items()})

    return check


def switch(flag: str | None) -> Any:
    return field(default=False, metadata={"flag": flag, "check": _checks.boolean})


def option(flag: str | None, check: Check = operand, *, secret: bool = False) -> Any:
    """With no `flag`, the class itself decides what becomes of the value."""
    return field(default=None, repr=not secret, metadata={"flag": flag, "check": check})


def pairs(flag: str, separator: str) -> Any:
    """The flag once for each item. The values are taken for secrets."""
    return field(default=None, metadata={"flag": flag, "check": table(separator), "separator": separator})


def scope_option(choices: Any = Scope) -> Any:
    return option("--scope", _checks.one_of(choices))


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class ClaudeCommand(Subcommand[_T]):
    """Each subclass is a frozen dataclass. A plain field is an operand, and operands go before flags."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    cli = "claude"
    words: ClassVar[str]
    exclusive: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Groups of fields, of each of which only one may be given."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if value is not None or each.default is MISSING:
                vars(self)[each.name] = each.metadata.get("check", operand)(each.name, value)
        for group in self.exclusive:
            if len(given := [name for name in group if getattr(self, name)]) > 1:
                raise ValueError(f"{given[0]} cannot go with {given[1]}")

    def to_argv(self) -> list[str]:
        return [*self.words.split(), *self._operands(), *self._flags()]

    def describe(self) -> str:
        return self.words

    def secrets(self) -> Iterable[str]:
        for each in fields(self):
            if (value := getattr(self, each.name)) and ("separator" in each.metadata or not each.repr):
                yield from _texts(value)

    def _operands(self) -> list[str]:
        return [value for each in fields(self) if not each.metadata and (value := getattr(self, each.name))]

    def _flags(self) -> Iterator[str]:
        for each in fields(self):
            flag, value = each.metadata.get("flag"), getattr(self, each.name)
            if flag is None or value is None or value is False or value == ():
                continue
            if value is True:
                yield flag
            elif isinstance(value, Mapping):
                for key, item in value.items():
                    yield from (flag, f"{key}{each.metadata['separator']}{item}")
            elif isinstance(value, tuple):
                yield from (flag, *value)
            else:
                yield from [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]


class JsonCommand(ClaudeCommand[_T]):
    """One that is asked for JSON, unless its arguments rule that out."""

    def _has_json(self) -> bool:
        return True

    def to_argv(self) -> list[str]:
        return [*super().to_argv(), *["--json"] * self._has_json()]


class PlainCommand(ClaudeCommand[CommandOutput]):
    """One whose output is for a person to read."""

    def parse(self, output: CommandOutput) -> CommandOutput:
        return output


class TerminalCommand(PlainCommand):
    def needs_terminal(self) -> bool:
        return True


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for item in value.values():
            yield from _texts(item)
    elif isinstance(value, tuple):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
