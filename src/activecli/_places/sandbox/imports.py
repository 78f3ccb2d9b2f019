"""Keeps this program from importing what a confined agent has written.

A script's own folder leads `sys.path`, and is often the project. A `difflib.py` that the agent left there would run
unconfined at the next import of that name. So a module is passed over if it is in such a folder, and the kernel's time
of its last change falls within a sandbox's life. No program can set that time.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from math import inf
from types import CodeType, ModuleType

from activecli._places.sandbox.view import within


class Span:
    """The time for which an agent could write some folders, which are real paths."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders, self.began, self.ended = folders, time.time(), inf

    def end(self) -> None:
        self.ended = time.time()


_spans: list[Span] = []


def guard(folders: Sequence[str]) -> Span:
    """Call it before the agent starts. Imports are watched only if one of the folders is on `sys.path`."""
    span = Span(folders)
    searched = [os.path.realpath(entry) for entry in sys.path[:] if isinstance(entry, str)]
    above = {os.path.dirname(folder) for folder in folders}  # From there, the folder itself can be imported.
    if any(within(entry, *folders) or entry in above for entry in searched):
        _spans.append(span)
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
    return span


def _is_agents(path: str | None) -> bool:
    """Whether the agent may have written this file, or a link on the way to it."""
    if not path:
        return False
    step, real = os.path.abspath(path), os.path.realpath(path)
    steps = [real]
    while step != (parent := os.path.dirname(step)):
        if os.path.islink(step):
            steps.append(os.path.join(os.path.realpath(parent), os.path.basename(step)))
        step = parent
    for one in steps:
        spans = [span for span in _spans if within(one, *span.folders)]
        while spans and not os.path.lexists(one):  # It is in an archive, or there is no such file.
            if not os.path.isfile(one := os.path.dirname(one)) and os.path.lexists(one):
                return False
        if spans and any(span.began <= os.lstat(one).st_ctime <= span.ended for span in spans):
            return True
    return False


class _SourceOnly(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        others = (one for one in sys.meta_path[:] if one is not cls and hasattr(one, "find_spec"))
        spec = next(filter(None, (one.find_spec(name, path, target) for one in others)), None)
        if spec is None or not spec.has_location:
            return spec
        if _is_agents(planted := spec.origin):
            found = (PathFinder.find_spec(name, [entry]) for entry in (sys.path[:] if path is None else path))
            spec = next((one for one in found if one and one.origin and not _is_agents(one.origin)), None)
        if spec is None:
            raise ModuleNotFoundError(
                f"{planted} changed while a confined agent could write it, so activecli keeps this program from "
                "importing it. Review it and save it again, or restart the program.",
                name=name,
            )
        if spec.origin and isinstance(spec.loader, SourceFileLoader) and _is_agents(spec.cached):
            spec.loader = _SourceOnly(name, spec.origin)
        return spec
