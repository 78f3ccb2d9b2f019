"""An edit as a unified diff, in one form for every CLI: the form that `git apply` takes in the working directory."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath

_CONTEXT = 3
_MOST_COMPARED = 2000
"""Lines. difflib is quadratic at worst, so it is given only stretches that are no longer than this."""

_Change = tuple[int, int, int, int]
"""Lines `[0]` to `[1]` of the old text give way to lines `[2]` to `[3]` of the new."""


def unified(working_dir: str, path: str, old: str | None, new: str | None) -> str:
    """The diff of one whole file. `old` is `None` for a file that is created, and `new` for one that is deleted."""
    before, after = _lines(old or ""), _lines(new or "")
    if not (before or after) and old != new:  # Only git's own header can tell of an empty file.
        names = " ".join(_name(working_dir, path, side).removesuffix("\t") for side in "ab")
        return f"diff --git {names}\n{'new' if old is None else 'deleted'} file mode 100644\n\n"
    head = header(working_dir, None if old is None else path, None if new is None else path)
    return head + "".join(line for group in _groups(_changes(before, after)) for line in _hunk(before, after, group))


def header(working_dir: str, old_path: str | None, new_path: str | None) -> str:
    """The two lines that name the file, for hunks that a CLI has made. A file outside the folder keeps its path."""
    return f"--- {_name(working_dir, old_path, 'a')}\n+++ {_name(working_dir, new_path, 'b')}\n"


def _name(working_dir: str, path: str | None, side: str) -> str:
    if path is None:
        return "/dev/null"
    full = PurePath(os.path.normpath(os.path.join(working_dir, path)))
    name = f"{side}/{full.relative_to(working_dir).as_posix()}" if full.is_relative_to(working_dir) else full.as_posix()
    quoted = re.sub(r'[\x00-\x1f\x7f"\\]', lambda found: f"\\{ord(found[0]):03o}", name)  # so that no name adds a line
    return f'"{quoted}"' if quoted != name else f"{name}\t" if " " in name else name


def _lines(text: str) -> list[str]:
    """Only a line feed ends a line, as in git."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _changes(before: list[str], after: list[str]) -> list[_Change]:
    changes: list[_Change] = []
    old, new = 0, 0
    for old_anchor, new_anchor in (*_anchors(before, after), (len(before), len(after))):
        if (old, new) != (old_anchor, new_anchor):
            changes += _compare(before, after, (old, old_anchor, new, new_anchor))
        old, new = old_anchor + 1, new_anchor + 1
    return changes


def _anchors(before: list[str], after: list[str]) -> list[tuple[int, int]]:
    """Where a long file can be cut: the places of lines that each text has once, as far as they keep their order."""
    if max(len(before), len(after)) <= _MOST_COMPARED:
        return []
    old_counts, new_counts = Counter(before), Counter(after)
    places = {line: at for at, line in enumerate(after) if new_counts[line] == old_counts[line] == 1}
    anchors: list[tuple[int, int]] = []
    for at, line in enumerate(before):
        if line in places and (not anchors or places[line] > anchors[-1][1]):
            anchors.append((at, places[line]))
    return anchors


def _compare(before: list[str], after: list[str], stretch: _Change) -> list[_Change]:
    """The changes within a stretch. One that is too long to compare is removed and added whole."""
    from difflib import SequenceMatcher

    old, old_end, new, new_end = stretch
    while old < old_end and new < new_end and before[old] == after[new]:
        old, new = old + 1, new + 1
    while old < old_end and new < new_end and before[old_end - 1] == after[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if max(old_end - old, new_end - new) > _MOST_COMPARED:
        return [(old, old_end, new, new_end)]
    steps = SequenceMatcher(None, before[old:old_end], after[new:new_end]).get_opcodes()
    return [(old + a, old + b, new + c, new + d) for kind, a, b, c, d in steps if kind != "equal"]


def _groups(changes: list[_Change]) -> list[list[_Change]]:
    """The changes of each hunk."""
    groups: list[list[_Change]] = []
    for change in changes:
        if groups and change[0] - groups[-1][-1][1] <= 2 * _CONTEXT:
            groups[-1].append(change)
        else:
            groups.append([change])
    return groups


def _hunk(before: list[str], after: list[str], changes: list[_Change]) -> Iterator[str]:
    first, last = changes[0], changes[-1]
    above, below = min(_CONTEXT, first[0]), min(_CONTEXT, len(before) - last[1])
    yield f"@@ -{_span(first[0] - above, last[1] + below)} +{_span(first[2] - above, last[3] + below)} @@\n"
    at = first[0] - above
    for old_start, old_end, new_start, new_end in changes:
        yield from _marked(" ", before[at:old_start])
        yield from _marked("-", before[old_start:old_end])
        yield from _marked("+", after[new_start:new_end])
        at = old_end
    yield from _marked(" ", before[at : at + below])


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
