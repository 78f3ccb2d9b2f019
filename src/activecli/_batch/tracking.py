"""What a job's git did that the files on disk do not show: it tracked ignored files, or changed a sparse checkout."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from activecli._snapshot.conversion import Conversion
from activecli._snapshot.git import Git, split
from activecli._snapshot.index import Tracked, index_files, read_index
from activecli._snapshot.repository import Repository
from activecli._snapshot.store import Snapshot, Store


class Tracking:
    """The indexes of a worktree, before and after its job.

    `places` has the user's repository and the copy's git folder, under "" and under "its/path/" for each nested one.
    """

    def __init__(self, git: Git, places: Mapping[str, tuple[Repository, Path]]) -> None:
        self._git, self._places = git, places
        self._first = {top: index_files(git_dir) for top, (_, git_dir) in places.items()}
        self._before: dict[str, Tracked] = {}
        self._after: dict[str, Tracked] = {}

    def read(self) -> set[str]:
        """Read the indexes that the job has changed. Returns the names that they, or the job's `HEAD`, track."""
        committed: list[str] = []
        for top, (repository, git_dir) in self._places.items():
            if (last := index_files(git_dir)) == self._first[top] or not last["index"]:
                continue
            for found, files in (self._before, self._first[top]), (self._after, last):
                found.update({top + name: x for name, x in read_index(self._git, files, repository).items()})
            if not top:
                question = "ls-tree", "-r", "-z", "--name-only", f"worktrees/{git_dir.name}/HEAD"
                committed = split(self._git.ask(repository.root, *question, ok=(0, 128)))
        return {*self._after, *committed}

    def undo_sparse(self, store: Store, conversion: Conversion, base: Snapshot, after: Snapshot) -> bool:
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
