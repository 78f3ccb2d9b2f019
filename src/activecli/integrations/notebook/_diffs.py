"""The change that an edit asks for, as the lines of a diff. Each CLI spells an edit in its own way."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from activecli._wire import as_objects

_PAIRS = ("old_string", "new_string"), ("oldString", "newString"), ("oldText", "newText")
_WHOLE = "content", "new_source"
_PATCHES = "diff", "patchText"
_MOST_COMPARED = 2000  # lines; difflib is quadratic at worst


def diff_lines(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Yield nothing for a form that is not known. The file is not read, so a file that is written is all new."""
    for old, new in _PAIRS:
        if isinstance(arguments.get(old), str) and isinstance(arguments.get(new), str):
            yield from _compare(arguments[old], arguments[new])
            return
    for name in _WHOLE + _PATCHES:
        if isinstance(text := arguments.get(name), str):
            yield from _compare("", text) if name in _WHOLE else _lines(text)
            return
    for edit in as_objects(arguments.get("edits")):
        yield "@@"
        yield from diff_lines(edit)
    for change in as_objects(arguments.get("changes")):
        # Codex gives the plain text of a file that is added or deleted, and a patch for any other.
        kind, text = change.get("kind"), str(change.get("diff") or "")
        action = str(kind.get("type") if isinstance(kind, dict) else kind)
        yield f"@@ {action} {change.get('path')}"
        yield from ({"add": "+", "delete": "-"}.get(action, "") + line for line in _lines(text))


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def _compare(old: str, new: str) -> list[str]:
    before, after = _lines(old), _lines(new)
    if max(len(before), len(after)) > _MOST_COMPARED:
        return [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    # The header and the line numbers would be those of the excerpt, not of the file.
    lines = list(difflib.unified_diff(before, after, lineterm=""))[3:]
    return ["@@" if line.startswith("@@") else line for line in lines]
