"""What a snapshot needs to know of the user's repository. Nothing here writes to it."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec

from activecli._snapshot.git import Git, SnapshotError, read_plain, split


class Repository(msgspec.Struct, frozen=True, kw_only=True):
    """A checkout and its settings, as they were when `find` looked."""

    root: Path
    git_dir: Path
    common_dir: Path
    """The folder that all worktrees of the repository share."""
    head: str | None
    """The commit that is checked out; `None` before the first."""
    settings: dict[str, str]

    @classmethod
    def find(cls, git: Git, folder: Path) -> Repository:
        """Raises `NoRepositoryError` if git finds none, or refuses the one that it finds."""
        question = "--show-toplevel", "--absolute-git-dir", "--git-common-dir", "--verify", "--quiet", "HEAD"
        answer = split(git.ask(folder, "rev-parse", *question, ok=(0, 1, 128)), "\n")
        if len(answer) not in (3, 4):
            try:
                git.ask(folder, "rev-parse", "--show-toplevel")
            except SnapshotError as error:
                raise NoRepositoryError(str(error)) from None
            raise SnapshotError(f"The path of the repository that holds {folder} has a line break in it.")
        root, git_dir, common_dir = ((folder / path).resolve() for path in answer[:3])
        head = answer[3] if answer[3:] else None
        return cls(root=root, git_dir=git_dir, common_dir=common_dir, head=head, settings=read_settings(git, folder))

    @property
    def object_format(self) -> str:
        return self.settings.get("extensions.objectformat", "sha1")

    def is_on(self, setting: str, default: str = "false") -> bool:
        return self.settings.get(setting, default).lower() not in ("false", "no", "off", "0", "")

    def user_file(self, setting: str, name: str) -> bytes:
        """The content of the file that a setting names, by default `name` in git's folder in the user's home."""
        return read_plain(self.user_path(setting, name))

    def user_path(self, setting: str, name: str) -> Path:
        default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", name)
        return self.root / os.path.expanduser(self.settings.get(setting, default))


class NoRepositoryError(SnapshotError):
    """A folder is in no repository that git will use."""


def read_settings(git: Git, folder: Path) -> dict[str, str]:
    return dict(read_all_settings(git, folder))


def read_all_settings(git: Git, folder: Path) -> list[tuple[str, str]]:
    """Each key and value, also those that a later one overrides."""
    entries = (entry.partition("\n") for entry in split(git.ask(folder, "config", "--list", "-z")))
    return [(key, value if has_value else "true") for key, has_value, value in entries]
