"""A repository's worktrees, which `claude --worktree` adds to. Git keeps the record, so git is asked."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec

from activecli._runtime.refusals import raise_if_shortage
from activecli.errors import CliNotFoundError, CommandFailedError, DeadlineError

_SECONDS = 30
_BAD_USAGE = 129


class Worktree(msgspec.Struct, frozen=True, kw_only=True):
    """A checkout of a git repository."""

    path: Path
    head: str | None
    branch: str | None
    is_main: bool
    detached: bool
    bare: bool
    locked: bool
    lock_reason: str | None
    prunable: bool
    prune_reason: str | None


def list_worktrees(folder: str) -> list[Worktree]:
    try:
        output, end = _git(folder, "-z"), "\0"
    except CommandFailedError as error:
        if error.exit_code != _BAD_USAGE:
            raise
        output, end = _git(folder), "\n"  # git before 2.36
    records = filter(None, output.split(end * 2))
    return [_worktree(record.split(end), is_main=not index) for index, record in enumerate(records)]


def _git(folder: str, *flags: str) -> str:
    import subprocess

    from activecli._host import git

    try:
        done = git.run(folder, "worktree", "list", "--porcelain", *flags, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise DeadlineError(f"git did not list the worktrees of {folder} in {_SECONDS} s.", seconds=_SECONDS) from None
    except OSError as error:
        raise_if_shortage("run git", error)
        raise CliNotFoundError(f"Cannot run git: {error.strerror}. Install it to list worktrees.") from error
    if done.returncode:
        raise CommandFailedError(
            f"git could not list the worktrees of {folder}.",
            command="git worktree list",
            exit_code=done.returncode,
            stderr=done.stderr.decode(errors="replace"),
            working_dir=folder,
        )
    return os.fsdecode(done.stdout)


def _worktree(lines: list[str], *, is_main: bool) -> Worktree:
    fields = dict(line.partition(" ")[::2] for line in lines)
    return Worktree(
        path=Path(fields["worktree"]),
        head=fields.get("HEAD"),
        branch=fields.get("branch", "").removeprefix("refs/heads/") or None,
        is_main=is_main,
        detached="detached" in fields,
        bare="bare" in fields,
        locked="locked" in fields,
        lock_reason=fields.get("locked") or None,
        prunable="prunable" in fields,
        prune_reason=fields.get("prunable") or None,
    )
