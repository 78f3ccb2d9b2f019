"""Which tests apply to a provider."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from activecli.permissions import Permissions
from activecli.provider import Capabilities

_Test = TypeVar("_Test")


def needs(*names: str) -> Callable[[_Test], _Test]:
    """Keeps a test to the providers that declare all of these: fields of `Capabilities`, or permission modes."""

    def mark(test: _Test) -> _Test:
        vars(test)["needs"] = names
        return test

    return mark


def lacking(test: object, parameters: dict[str, object], capabilities: Capabilities) -> list[str]:
    """What the test needs and the provider does not declare. A test also needs the mode in its parameter `mode`."""
    mode = parameters.get("mode")
    wanted = [*getattr(test, "needs", ()), *([str(mode)] if mode else [])]
    return [name for name in wanted if not _declares(capabilities, name)]


def _declares(capabilities: Capabilities, name: str) -> bool:
    if name in Capabilities.__struct_fields__:
        return bool(getattr(capabilities, name))
    return Permissions(name) in capabilities.modes
