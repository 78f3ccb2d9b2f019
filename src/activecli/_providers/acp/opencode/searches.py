"""Which files' lines a search may show. `searches.js` asks about each file that has a match."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from activecli._providers.acp.opencode import links
from activecli.adapter import Json, Setup, as_text


class Search(NamedTuple):
    """One that was let run."""

    check: links.Check
    base: str
    project: str
    pattern: str = ""
    path: str = ""
    """The file or folder that it names, in full."""


def shows(setup: Setup, running: Sequence[Search], found: Json) -> bool:
    """Whether the file could be read unasked, or is the one that the search names and so has been asked about.

    Only its pattern tells which search has found it. If several have that pattern, the rules of each count.
    """
    searches = [each for each in running if each.pattern == found.get("pattern")] or running
    folder, file = setup.machine.realpath(as_text(found.get("folder"))), as_text(found.get("file"))
    real = os.path.normpath(os.path.join(folder, file))  # ripgrep follows no link below the folder.
    named = {each.path: setup.machine.realpath(each.path) for each in searches if each.path}
    paths = [real, *(os.path.normpath(os.path.join(path, file)) for path in named if named[path] == folder)]
    is_named = bool(named) and setup.machine.realpath(real) in named.values()
    verdicts = {each.check("read", links.names(path, each.base, each.project)) for each in searches for path in paths}
    return verdicts == {"allow"} or (is_named and "deny" not in verdicts)
