"""What a job's git did that the files on disk do not show: it tracked ignored files, or changed a sparse checkout."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import msgspec

from activecli._snapshot.conversion import Conversion
from activecli._snapshot.git import Git, split
from activecli._snapshot.index import IndexFiles, Tracked, index_files, read_index
from activecli._snapshot.repository import Repository
from activecli._snapshot.store import Snapshot, Store


class Index(msgspec.Struct, frozen=True, kw_only=True):
    """The first index of a copy of a repository. `root` and `common_dir` are the user's, and `git_dir` the copy's."""

    root: Path
    common_dir: Path
    object_format: str
    git_dir: Path
    files: IndexFiles

    @classmethod
    def of(cls, repository: Repository, git_dir: Path) -> Index:
        where = {"root": repository.root, "common_dir": repository.common_dir, "git_dir": git_dir}
        return cls(**where, object_format=repository.object_format, files=index_files(git_dir))


class Tracking:
    """The indexes of a worktree, at first and now. `first` has one under "", and under "its/path/" each nested one."""

    def __init__(self, git: Git, first: Mapping[str, Index]) -> None:
        self._git, self._first = git, first
        self._before: dict[str, Tracked] = {}
        self._after: dict[str, Tracked] = {}

    def read(self) -> set[str]:
        """Read the indexes that the job has changed. Returns the names that they, or the job's `HEAD`, track."""
        committed: list[str] = []
        for top, first in self._first.items():
            if (last := index_files(first.git_dir)) == first.files or not last["index"]:
                continue
            for found, files in (self._before, first.files), (self._after, last):
                tracked = read_index(self._git, files, first.common_dir, first.object_format)
                found.update({top + name: x for name, x in tracked.items()})
            if not top:
                question = "ls-tree", "-r", "-z", "--name-only", f"worktrees/{first.git_dir.name}/HEAD"
                committed = split(self._git.ask(first.root, *question, ok=(0, 128)))
        return {*self._after, *committed}

    def undo_sparse(self, store: Store, conversion: Conversion | None, base: Snapshot, after: Snapshot) -> bool:
        """Take out of `after` what git only brought onto the disk or took off it.

        False if the job changed a file that is not on the disk, which no patch of the files can say.
        """
        whole, appeared = True, {}
        for name in {*self._before, *self._after}:
            old, new = self._before.get(name), self._after.get(name)
            was_hidden = old is not None and old.skipped and name not in base.files
            if name in after.files:
                if old is not None and was_hidden and old.mode == after.files[name].git_mode:
                    appeared[name] = old.blob
            elif new is not None and new.skipped:
                if name in base.files and not (old is not None and old.skipped):
                    after.files[name] = base.files[name]
                whole &= old is not None and (old.mode, old.blob) == (new.mode, new.blob)
            elif was_hidden:
                whole = False
        for name in store.checked_out_from(after, appeared, conversion):
            del after.files[name]
        return whole
