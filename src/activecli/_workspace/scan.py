"""The listings of a mirror: of the whole folder, or of those folders in it that have changed. Both are bounded."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from activecli._snapshot.git import Git, SnapshotError
from activecli._snapshot.listing import Scope
from activecli._workspace.listing import CommandListing

MAX_FILES = 200_000
MAX_BYTES = 2 << 30


def check_size(files: int, size: int) -> None:
    if files > MAX_FILES or size > MAX_BYTES:
        limit = f"{MAX_FILES:,} files and folders" if files > MAX_FILES else f"{MAX_BYTES / (1 << 30):g} GiB"
        raise SnapshotError(
            f"It holds more than {limit}, not counting what is ignored. "
            "Choose a smaller working_dir, or list what needs no undo in a .gitignore."
        )


class Scan(CommandListing):
    """Lists all of a folder, by the rules that it has now."""

    def __init__(self, git: Git, folder: Path, scope: Scope | None = None, known: Collection[str] = ()) -> None:
        self.statuses: dict[str, os.stat_result] = {"": folder.stat()}
        """Those of the folders, each taken before the folder was read."""
        self._size = 0
        super().__init__(git, folder, scope, known)
        self.readable = set(self.folders).difference(self.unfit)
        if "" in self.unfit:
            raise SnapshotError("It cannot be entered.")

    def _accept(self, name: str, status: os.stat_result, pending: list[str]) -> None:
        super()._accept(name, status, pending)
        if stat.S_ISDIR(status.st_mode):
            self.statuses[name] = status
        else:
            self._size += status.st_size
        check_size(len(self.files) + len(self.statuses), self._size)


class Rescan(Scan):
    """Lists the `changed` folders, and any new one in them, by earlier rules.

    `listed` are all folders of the earlier listing. `known` is what the changed ones held, and `left_out` what was
    there but did not count.
    """

    def __init__(
        self,
        git: Git,
        folder: Path,
        scope: Scope,
        *,
        changed: Mapping[str, os.stat_result],
        listed: Collection[str],
        known: Collection[str],
        left_out: Collection[str],
    ) -> None:
        self._listed, self._left_out = listed, left_out
        self._changed: dict[str, list[str]] = {}
        tops = sorted(scope, key=len, reverse=True)
        for name in changed:
            self._changed.setdefault(next(top for top in tops if name.startswith(top)), []).append(name)
        super().__init__(git, folder, scope, [*changed, *known])
        self.statuses.update(changed)

    def _first_tops(self) -> list[str]:
        return list(self._changed)

    def _starts(self, top: str) -> list[str]:
        return self._changed.pop(top, None) or [top]

    def _entries(self, folder: str, top: str) -> Iterator[tuple[str, os.stat_result]]:
        for name, status in super()._entries(folder, top):
            if name in self._left_out:
                self.ignored.append(name)
            elif name not in self._listed:
                yield name, status
