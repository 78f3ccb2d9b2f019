"""Notes the temporary files that an undo or an `apply()` puts into the user's folder, so that a kill leaves none."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from activecli._snapshot.git import read_plain
from activecli._snapshot.listing import is_own
from activecli._workspace.state import is_orphan, new_tag, private, state_folder

VERSION = 1


@contextmanager
def noted(paths: Collection[Path]) -> Iterator[None]:
    note = private(state_folder() / "staged") / f"{new_tag()}.json"
    try:
        note.write_text(json.dumps({"version": VERSION, "paths": [str(path) for path in paths]}))
        yield
    finally:
        note.unlink(missing_ok=True)


def sweep() -> None:
    """Remove the files of programs that have ended."""
    for note in filter(is_orphan, (state_folder() / "staged").glob("*.json")):
        with suppress(ValueError, LookupError, TypeError):  # It was cut off, before there was any file.
            fields = json.loads(read_plain(note))
            if fields["version"] > VERSION:
                continue
            for path in (path for path in fields["paths"] if is_own(os.path.basename(path))):
                with suppress(OSError):
                    os.unlink(path)
        with suppress(OSError):
            note.unlink()
