"""The options of `open()`, where one set serves many conversations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from activecli._command import placed


def listed(given: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with lists of its own, also for iterators, which could be read only once."""
    given = {name: value for name, value in given.items() if name != "place" or value is not None}  # It lifts none.
    return {name: list(value) if isinstance(value, Iterator | list) else value for name, value in given.items()}


def reusable(given: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that means the same each time it is used."""
    options = listed(given)
    if options.get("resume") is not None:
        raise ValueError("resume names one conversation, and these options are for many")
    options["working_dir"] = placed.working_dir(options.get("place"), options.get("working_dir") or None)
    return options


def merged(common: Mapping[str, Any], own: Mapping[str, Any], whose: str) -> dict[str, Any]:
    """One conversation's options laid over the common ones. It cannot leave their place."""
    options = {**common, **own, "place": placed.kept(common.get("place"), own.get("place"), whose)}
    if placed.is_remote(own.get("place")) and common.get("place") is None:  # The common folder is not there.
        options["working_dir"] = own.get("working_dir")
    return options
