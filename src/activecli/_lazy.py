"""Lets a facade import each name on first use, so that a program pays only for what it uses."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def exports(
    namespace: dict[str, Any], modules: Mapping[str, str]
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """A facade's `__all__`, `__getattr__` and `__dir__`, from the names that each module of the package supplies."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        namespace[name] = getattr(import_module(f"activecli.{homes[name]}"), name)
        return namespace[name]

    return sorted(homes), find, lambda: sorted({*namespace, *homes})
