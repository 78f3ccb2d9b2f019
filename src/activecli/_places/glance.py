"""Saves round trips while a launch is planned, which asks for the same few names in each folder above the project."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

Status = list[int] | None
Question = tuple[str, bool]
"""A path, and whether to follow a link at its end."""

_MOST_QUESTIONS = 400


class Glance:
    """Remembers the status of paths. All that it knows the place has said, or is below a path that is not there."""

    def __init__(self, project: str, ask: Callable[[list[Question]], list[Status]], whose: Hashable) -> None:
        """Its first round trip also has the questions of earlier glances with the same `project` and `whose`."""
        self.real: dict[str, str] = {}
        """The answers of `realpath`."""
        self._folders = [project, *_above(project)]
        self._ask = ask
        self._known: dict[Question, Status] = {}
        self._usual = _usual_questions(whose, project)

    def status(self, path: str, follow: bool) -> Status:
        if len(self._usual) < _MOST_QUESTIONS:
            self._usual[path, follow] = None
        if (path, follow) not in self._known:
            if self.is_missing(path):
                return None
            likely = [(one, way) for one in self._related(path) for way in (True, False)]
            likely += () if self._known else self._usual.copy()
            questions = [one for one in dict.fromkeys([(path, follow), *likely]) if one not in self._known]
            del questions[_MOST_QUESTIONS:]
            self._known.update(zip(questions, self._ask(questions), strict=True))
        return self._known[path, follow]

    def is_missing(self, path: str) -> bool:
        """Whether it is already known that the path, with its links followed, has no status."""
        return any(self._known.get((one, True), ()) is None for one in (path, *_above(path)))

    def _related(self, path: str) -> Iterator[str]:
        """The same name in the other folders, with the folders on the way to each."""
        nearest = next((folder for folder in self._folders if path.startswith(posixpath.join(folder, ""))), None)
        paths = [path]
        if nearest is not None and (name := path[len(nearest) :].lstrip("/")).count("/") < 2:
            paths += [posixpath.join(folder, name) for folder in self._folders]
        for one in paths:
            yield from (one, *_above(one))


@lru_cache(64)
def _usual_questions(whose: Hashable, project: str) -> dict[Question, None]:
    """A set that glances add to. It holds no answers."""
    return {}


def _above(path: str) -> Iterator[str]:
    while (parent := posixpath.dirname(path)) not in ("", path):
        yield (path := parent)
