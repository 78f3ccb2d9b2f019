"""The options of `open()`, where one set serves many conversations."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from activecli._host import wsl


def listed(given: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with lists of its own, also for iterators, which could be read only once."""
    return {name: list(value) if isinstance(value, Iterator | list) else value for name, value in given.items()}


def reusable(given: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that means the same each time it is used."""
    options = listed(given)
    if options.get("resume") is not None:
        raise ValueError("resume names one conversation, and these options are for many")
    options["working_dir"] = wsl.working_dir("working_dir", options.get("working_dir") or os.curdir)
    return options
