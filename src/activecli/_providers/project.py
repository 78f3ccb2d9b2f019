"""Where a project begins, for the providers that decide whether the user trusts it. These read the disk."""

from __future__ import annotations

import os
from pathlib import Path


def repository_root(folder: str) -> Path | None:
    """The nearest folder that holds `.git`, from the real path of `folder` upward.

    As git does, it passes over an empty one, which Codex's sandbox can leave in the temporary folder.
    """
    real = Path(os.path.realpath(folder))
    places = (real, *real.parents)
    return next((up for up in places if os.path.isfile(up / ".git") or os.path.lexists(up / ".git" / "HEAD")), None)


def in_main_checkout(folder: str) -> Path:
    """The real path of `folder`, or for one in a linked git worktree, the same place in the repository's own checkout.

    Anyone can write a `.git` file that names a trusted repository. So the repository has to name the worktree too.
    """
    real, root = Path(os.path.realpath(folder)), repository_root(folder)
    if root is None or not os.path.isfile(root / ".git") or os.path.islink(root / ".git"):
        return real
    try:
        record = _follow(root / ".git", "gitdir:")
        genuine = record.parent.name == "worktrees" and _follow(record / "gitdir") == root / ".git"
    except (OSError, ValueError):
        return real
    common = record.parent.parent
    return common.parent / real.relative_to(root) if genuine and common.name == ".git" else real


def _follow(pointer: Path, prefix: str = "") -> Path:
    """The path that one of git's one-line files holds."""
    if not pointer.is_file():  # Opening a named pipe would wait for ever.
        raise FileNotFoundError(pointer)
    with open(pointer, "rb") as file:
        target = os.fsdecode(file.readline(1 << 15)).removeprefix(prefix).strip()
    return Path(os.path.realpath(pointer.parent / target))
