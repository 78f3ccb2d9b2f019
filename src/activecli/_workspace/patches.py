"""Changes to files, as the user gets them."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Sequence

from activecli._snapshot.conversion import Conversion
from activecli._snapshot.git import SnapshotError
from activecli._snapshot.restore import Steps
from activecli._snapshot.store import Snapshot, Store
from activecli.errors import ConflictError
from activecli.results import FileChange


def file_changes(store: Store, steps: Steps, conversion: Conversion | None, place: str) -> tuple[FileChange, ...]:
    """The steps name files from the repository's root, and `place` is the working directory there.

    So do the patches, as `git apply` reads such names from the root wherever it is run. A change of mode that a patch
    cannot say has an empty one.
    """
    sides = ({name: entry for name, pair in steps.items() if (entry := pair[side])} for side in (0, 1))
    old, new = (Snapshot(files=files, scope={}, left_out=[], stamps={}) for files in sides)
    try:
        found = store.diff(old, new, conversion)
    except SnapshotError:  # A file is not in the encoding that its attributes name, or the settings are damaged.
        store.git.check()
        found = store.diff(old, new)
    diffs = {change.path: change.diff for change in found}
    return tuple(
        FileChange(
            relative(name, place),
            "added" if name not in old.files else "modified" if name in new.files else "deleted",
            diffs.get(name, ""),
        )
        for name in sorted(steps)
    )


def relative(name: str, place: str) -> str:
    return posixpath.relpath(f"/{name}", f"/{place}")


def conflict(message: Callable[[str], str], paths: Iterable[str]) -> ConflictError:
    """`message` is given the first few paths."""
    found = tuple(sorted(paths))
    return ConflictError(message(listed(found)), paths=found)


def listed(paths: Sequence[str]) -> str:
    return ", ".join(map(repr, paths[:10])) + (f" and {len(paths) - 10} more" if paths[10:] else "")
