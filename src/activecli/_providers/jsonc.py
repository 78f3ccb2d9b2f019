"""JSON with comments, as CLIs take it in their settings files.

A stranger's project may hold such a file, so the time is linear in its size: a string or a comment that is never closed
runs to the end, and is not searched for again from each later character.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from activecli import _wire
from activecli._wire import Json

_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_STRING_OR_COMMENT = rf"(?s){_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)"
_STRING_OR_TRAILING_COMMA = rf"(?s){_STRING}|,(?=\s*+[]}}])"
_STRING_OR_SUBSTITUTION = rf"(?s){_STRING}|\{{(?:env|file):[^{{}}]*+\}}"


def plain(text: str, *, trailing_commas: bool = False, substitute: Callable[[str], str] | None = None) -> str:
    """The text as strict JSON, in which each line keeps its number.

    `substitute` gives the JSON for each of OpenCode's `{env:...}` and `{file:...}` that is outside a string.
    """
    text = re.sub(_STRING_OR_COMMENT, lambda found: found[1] or "\n" * found[0].count("\n"), text)
    if substitute:
        text = re.sub(_STRING_OR_SUBSTITUTION, lambda found: found[1] or substitute(found[0]), text)
    return re.sub(_STRING_OR_TRAILING_COMMA, r"\1", text) if trailing_commas else text


def parse(text: str, *, trailing_commas: bool = False) -> Json:
    """The object in a file's text. What is broken, or is no object, is empty."""
    text = plain(text, trailing_commas=trailing_commas)
    return _wire.as_object(_wire.loads(text.encode(errors="replace"))) if text else {}


def lookup(settings: Json, name: str) -> Any:
    """The value under a dotted name, or `None`."""
    value: Any = settings
    for key in name.split("."):
        value = _wire.as_object(value).get(key)
    return value
