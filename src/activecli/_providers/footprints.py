"""What holds for all CLIs at once: an agent must leave nothing for another CLI to run, either."""

from __future__ import annotations

from importlib import import_module

from activecli._footprint import Footprint
from activecli._providers import BUILT_IN


def of_all(*others: Footprint) -> list[Footprint]:
    """Those of the built-in CLIs, whose providers stay unimported, and then `others`."""
    built_in = (import_module(f"activecli._providers.{package}.footprint") for package, _ in BUILT_IN.values())
    return [*(module.FOOTPRINT for module in built_in), *others]


def protected(*others: Footprint) -> set[str]:
    """An edit under one of these names can make a later process run commands unasked."""
    return {".git", *(name for one in of_all(*others) for name in one.protected)}


def folder_variables(*others: Footprint) -> list[str]:
    return [name for one in of_all(*others) for name in one.folder_variables]
