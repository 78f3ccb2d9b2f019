"""Tells whose a change is, by whether one of the agent's tools was running when it was made.

A file has only the time of its last change, so the folder is also looked at as tools begin and end. Where a time is
not known, all that it could have been counts, and the change is the agent's if a tool ran at any of it.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from math import inf
from pathlib import Path

from activecli._snapshot.git import SnapshotError
from activecli._snapshot.restore import Steps
from activecli._workspace.arrivals import birth
from activecli._workspace.work import Span, Work

_Period = tuple[float, float]
"""The earliest and the latest that a change can have been made."""


class Sightings:
    """When the files of a folder were changed, from now on. Any thread may call `look`."""

    def __init__(self, folder: Path) -> None:
        self._root, self._lock = f"{folder}/", threading.Lock()
        self.start = self.looked = time.time_ns()
        self.writes: dict[str, set[_Period]] = {}
        self.deletions: dict[str, _Period] = {}
        self._is_over = False

    def look(self, suspects: Callable[[], Iterable[str]]) -> None:
        """`suspects` gives the files of the turn's start that may have changed. A look that fails only leaves doubt."""
        asked = time.time_ns()
        with self._lock, suppress(SnapshotError, OSError):
            if self._is_over or asked < self.looked:  # One look serves all who were waiting when it began.
                return
            began = time.time_ns()
            for name in suspects():
                if not os.path.lexists(self._root + name):
                    self.deletions[name] = self.deletion(name)
                    continue
                self.deletions.pop(name, None)
                if period := self._dated(name):
                    self.writes.setdefault(name, set()).add(period)
            self.looked = began

    def close(self) -> None:
        """Wait for a look that is under way, and take no more."""
        with self._lock:
            self._is_over = True

    def deletion(self, name: str) -> _Period:
        """A file went after the last look that found it, and no later than the last change to its folder."""
        return self.deletions.get(name) or (self.looked, self._last_above(name))

    def write(self, name: str) -> _Period:
        """A file with a date from outside the turn came along with a folder, or is dated by another clock."""
        return self._dated(name) or self.sometime(name)

    def sometime(self, name: str) -> _Period:
        return self.start, self._last_above(name)

    def creation(self, name: str) -> _Period | None:
        return self._period(birth(self._root + name) or 0)

    def _last_above(self, name: str) -> float:
        above = ["", *(name[:end] for end, letter in enumerate(name[:-1]) if letter == "/")]
        return max((period[1] for period in map(self._dated, above) if period), default=inf)

    def _dated(self, name: str) -> _Period | None:
        with suppress(OSError):
            status = os.lstat(self._root + name)
            return self._period(status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns)
        return None

    def _period(self, date: int) -> _Period | None:
        latest = date + (date % 10**9 == 0) * 2 * 10**9  # The clock may count pairs of seconds.
        return (date, latest) if self.start < latest and date <= time.time_ns() else None


class Authors:
    """Sorts the `files` that changed in a turn."""

    def __init__(self, folder: Path, sightings: Sightings, work: Work, files: Steps) -> None:
        self._folder, self._sightings = folder, sightings
        self._commands = [span for span in work.spans if not span.paths]
        self._edits: dict[str, list[Span]] = {}
        for span in work.spans:
            for key in self._keys(span.paths):
                self._edits.setdefault(key, []).append(span)
        self.others: set[str] = set()
        """Those that only somebody else changed."""
        self.contested: set[str] = set()
        """Those that both changed."""
        edited = self._keys(work.edited)
        for name, (old, new) in files.items():
            periods = {sightings.write(name) if new else sightings.deletion(name), *sightings.writes.get(name, ())}
            if old is None and (creation := sightings.creation(name)):
                periods.add(creation)
            spans = [*self._commands, *self._edits.get(_key(name), ())]
            by_agent = {_overlaps(period, spans) for period in periods}
            if False in by_agent:
                (self.contested if True in by_agent or _key(name) in edited else self.others).add(name)
        self._leading = _folders_of(files.keys() - self.others)
        self._leading_to_others = _folders_of(self.others)

    def is_agents_folder(self, name: str) -> bool:
        """Whether the agent made or removed a folder."""
        if name in self._leading or name in self._leading_to_others:
            return name in self._leading
        return _overlaps(self._sightings.creation(name) or self._sightings.sometime(name), self._commands)

    def is_by_command(self, name: str) -> bool:
        """Whether a command or an unknown tool made something, or was the last to change it."""
        periods = self._sightings.write(name), self._sightings.creation(name)
        return any(_overlaps(period, self._commands) for period in periods if period)

    def _keys(self, paths: Collection[str]) -> set[str]:
        """A tool that is given a link may write to its target, or replace it."""
        given = [self._folder / path for path in paths if "\0" not in path]
        reals = [Path(os.path.realpath(path)) for path in given]
        reals += (Path(os.path.realpath(path.parent), path.name) for path in given)
        return {_key(x.relative_to(self._folder).as_posix()) for x in reals if x.is_relative_to(self._folder)}


def _key(name: str) -> str:
    return name if sys.platform == "linux" else name.casefold()


def _overlaps(period: _Period, spans: Iterable[Span]) -> bool:
    return any(span.start <= max(period) and min(period) <= span.end for span in spans)


def _folders_of(names: Iterable[str]) -> set[str]:
    return {name[: end + 1] for name in names for end, letter in enumerate(name) if letter == "/"}
