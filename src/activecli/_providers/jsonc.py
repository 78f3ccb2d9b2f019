"""JSON with comments, as CLIs take it in their settings files.

A stranger's project may hold such a file, so the time is linear in its size: a string or a comment that is never closed
runs to the end, and is not searched for again from each later character.
"""

from __future__ import annotations

import re

from activecli import _wire
from activecli._wire import Json

_STRING = r'("(?:[^"\\]++|\\.)*+"?)'
_STRING_OR_COMMENT = rf"(?s){_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)"
_STRING_OR_TRAILING_COMMA = rf"(?s){_STRING}|,(?=\s*+[]}}])"


def parse(text: str, *, trailing_commas: bool = False) -> Json:
    """The object in a file's text. What is broken, or is no object, is empty."""
    text = re.sub(_STRING_OR_COMMENT, r"\1", text)
    if trailing_commas:
        text = re.sub(_STRING_OR_TRAILING_COMMA, r"\1", text)
    return _wire.as_object(_wire.loads(text.encode(errors="replace"))) if text else {}
