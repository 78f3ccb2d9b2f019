"""Looks in the file of a CLI's session for the mark of the turns that it was told."""

from __future__ import annotations

import os

from activecli import _wire
from activecli._files import StrPath
from activecli.adapter import Setup, as_object

_LARGEST = 1 << 28


def has_stored(setup: Setup, folder: StrPath, pattern: str, kind: str) -> bool | None:
    """Whether a record of the type `kind` holds `setup.sought`, or `None` if there is no file that can be read.

    The files have a JSON record on each line. `pattern` leads to them from `folder`, with `{}` for the session's id.
    """
    if not (setup.sought and setup.session_id):
        return None
    from glob import escape

    mark, found = setup.sought.encode(), None
    for path in setup.machine.glob(folder, pattern.format(escape(setup.session_id)), 100):
        try:
            lines = setup.machine.read(os.path.join(folder, path), _LARGEST).splitlines()
        except OSError:
            continue
        found = found or any(mark in line and as_object(_wire.loads(line)).get("type") == kind for line in lines)
    return found
