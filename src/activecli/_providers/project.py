"""Where a project begins, for the providers that decide whether the user trusts it."""

from __future__ import annotations

import os
from pathlib import Path

from activecli.adapter import Files


def repository_root(machine: Files, folder: str | Path) -> Path | None:
    """The nearest folder that holds `.git`, from the real path of `folder` upward.

    As git does, it passes over an empty one, which Codex's sandbox can leave in the temporary folder.
    """
    real = machine.resolve(folder)
    places = real, *real.parents
    return next((up for up in places if machine.isfile(up / ".git") or machine.lexists(up / ".git" / "HEAD")), None)


def in_main_checkout(machine: Files, folder: str | Path) -> Path:
    """The real path of `folder`, or for one in a linked git worktree, the same place in the repository's own checkout.

    Anyone can write a `.git` file that names a trusted repository. So the repository has to name the worktree too.
    """
    real, root = machine.resolve(folder), repository_root(machine, folder)
    if root is None or not machine.isfile(root / ".git") or machine.islink(root / ".git"):
        return real
    try:
        record = _follow(machine, root / ".git", "gitdir:")
        genuine = record.parent.name == "worktrees" and _follow(machine, record / "gitdir") == root / ".git"
    except (OSError, ValueError):
        return real
    common = record.parent.parent
    return common.parent / real.relative_to(root) if genuine and common.name == ".git" else real


def _follow(machine: Files, pointer: Path, prefix: str = "") -> Path:
    """The path that one of git's one-line files holds."""
    if not machine.isfile(pointer):
        raise FileNotFoundError(pointer)
    line = machine.read(pointer, 1 << 15, cut=True).partition(b"\n")[0]
    return machine.resolve(pointer.parent / os.fsdecode(line).removeprefix(prefix).strip())
