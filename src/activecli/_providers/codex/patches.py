"""A patch's changes as one unified diff.

Codex gives hunks for an update, and the whole text of a file that is added or deleted. It does not say that an added or
moved file replaces one that exists, so the disk is consulted. A file that the sandbox hides is never read.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import PurePath

from activecli._providers import diffs
from activecli.adapter import Json, Setup, as_object, as_text

_LARGEST = 8 << 20  # Bytes of a file that is read.
_LONE_RETURN = re.compile(r"\r(?!\n)")
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")  # As Codex counts them.


def diff(changes: list[Json], setup: Setup, may_read: Callable[[str], bool], *, pending: bool) -> str | None:
    """`pending` says that Codex waits for an approval. Otherwise the files may be changing while they are read."""
    return _joined(_Patch(setup, may_read, pending), changes)


def stored_diff(changes: list[Json], setup: Setup) -> str | None:
    """For a patch of the past, of which the files as they are now say nothing."""
    return _joined(_PastPatch(setup, lambda path: True, False), changes)


def _joined(patch: _Patch, changes: list[Json]) -> str | None:
    try:
        for change in changes:
            patch.add(change)
    except OSError:  # What would be overwritten cannot be shown, and a diff without it would mislead.
        return None
    return "".join(patch.parts) or None


class _Patch:
    def __init__(self, setup: Setup, may_read: Callable[[str], bool], pending: bool) -> None:
        self._files, self._may_read, self._pending = setup.machine, may_read, pending
        self._roots = setup.working_dir, setup.machine.realpath(setup.working_dir)
        self.parts: list[str] = []

    def add(self, change: Json) -> None:
        path, text, kind = as_text(change.get("path")), as_text(change.get("diff")), as_object(change.get("kind"))
        if kind.get("type") == "add":
            old = self._read(path)
            may_be_new = not self._pending and text.startswith(old or "")
            self._whole(path, None if may_be_new else old, text)
        elif kind.get("type") == "delete":
            self._whole(path, text, None)
        else:
            target = as_text(kind.get("move_path"))
            self._update(path, target or path, text.removesuffix(f"\n\nMoved to: {target}"))

    def _whole(self, path: str, old: str | None, new: str | None) -> None:
        if old != new:
            self.parts.append(diffs.unified(self._roots[0], self._local(path), old, new))

    def _update(self, path: str, target: str, hunks: str) -> None:
        hunks = self._by_line_feeds(hunks, path, target)
        old, new = self._local(path), self._local(target)
        header = diffs.header(self._roots[0], old, new)
        if old != new:
            if self._pending and (replaced := self._read(target)) is not None:
                self._whole(target, replaced, None)
            # Only git's own header can tell of a move. With no hunks, it needs a blank line to end it.
            names = [line[4:].removesuffix("\t") for line in header.split("\n")[:2]]
            source, destination = (re.sub(r'^("?)[ab]/', r"\1", name) for name in names)
            self.parts.append(f"diff --git {' '.join(names)}\nrename from {source}\nrename to {destination}\n")
        if hunks or old != new:
            self.parts.append(header + hunks if hunks else "\n")

    def _local(self, path: str) -> str:
        """Codex names files by the working directory's real path."""
        full, real = PurePath(path), self._roots[1]
        return str(full.relative_to(real)) if full.is_relative_to(real) else path

    def _read(self, path: str) -> str | None:
        if not self._files.isfile(path):
            return None
        if not self._may_read(path):
            raise PermissionError(path)
        return self._files.read(path, _LARGEST).decode(errors="replace")

    def _by_line_feeds(self, hunks: str, path: str, target: str) -> str:
        """Codex also ends a line at a carriage return alone, and git does not. Such a file's hunks are made afresh."""
        try:
            found = self._read(path) or self._read(target) or ""
        except OSError:
            return hunks
        if not (_LONE_RETURN.search(found) or _LONE_RETURN.search(hunks)):
            return hunks
        old, new = found, _patched(found, hunks, "-")
        if new is None:  # The file has been changed already.
            old, new = _patched(found, hunks, "+") or "", found
        return diffs.unified("/", "file", old, new).split("\n", 2)[2] if old else hunks


class _PastPatch(_Patch):
    def _read(self, path: str) -> str | None:
        return None


def _patched(text: str, hunks: str, side: str) -> str | None:
    """The other side of the hunks, if `text` is the side whose lines have the mark `side`."""
    lines, at = _LINE.findall(text), 0
    result: list[str] = []
    for line, following in pairwise([*_LINE.findall(hunks), ""]):
        mark, content = line[0], line[1:-1] if following.startswith("\\") else line[1:]
        if mark == "\\":  # No newline at end of file
            continue
        if mark == "@":
            span = line.split()[1 if side == "-" else 2][1:]
            start = int(span.partition(",")[0]) - (not span.endswith(",0"))
            result += lines[at:start]
            at = start
        elif mark not in (" ", side):
            result.append(content)
        elif lines[at : at + 1] != [content]:
            return None
        else:
            result += [content] * (mark == " ")
            at += 1
    return "".join(result + lines[at:])
