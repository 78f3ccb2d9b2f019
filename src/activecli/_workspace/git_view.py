"""Gives a copy of a checkout the git that the user has: the same history, staged changes and sparse patterns.

The files are written here, as `git worktree add` would run hooks that an earlier job's agent can have planted, refuses
a repository without a commit, and fails while another one runs.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from activecli._snapshot.git import Git, config_header, lines, quoted, read_plain
from activecli._snapshot.repository import Repository

_STATE = "index", "sharedindex.*", "info/sparse-checkout", "MERGE_HEAD", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"
_SHARED = "packed-refs", "shallow", "info/exclude", "info/attributes", "refs/**/*", "reftable/*"
_HISTORY = "objects", "refs", "packed-refs", "reftable", "lfs/objects", "worktrees"

History = frozenset[tuple[str, int, int]]
"""The name, size and time of each file that holds a repository's objects and refs."""


def link(git: Git, repository: Repository, copy: Path, record: Path) -> None:
    """Make the copy a linked worktree, which is also what gives it the repository's trust."""
    while not record.is_dir():
        record.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # Another job has removed the empty parent.
            record.mkdir()
    (record / "locked").touch()  # Or `git worktree prune` would take it for a broken one.
    (record / "commondir").write_bytes(b"../..\n")
    _copy(repository.git_dir, record, (*_STATE, "config.worktree"))
    if (settings := record / "config.worktree").exists():
        for key in "core.worktree", "core.bare":
            git.ask(repository.root, "config", "--file", str(settings), "--unset-all", key, ok=(0, 5))
    _write_head(git, repository, record, copy.name)
    (copy / ".git").write_bytes(lines([f"gitdir: {record.as_posix()}"]))
    (record / "gitdir.new").write_bytes(lines([(copy / ".git").as_posix()]))
    (record / "gitdir.new").replace(record / "gitdir")  # Last, as git passes over a record without it.
    (record / "locked").unlink()


def unlink(record: Path) -> None:
    """Remove a worktree's record, and the branch that its agent began if the repository had no commit."""
    for path in record / "gitdir", record.parent.parent / "refs/heads" / record.name:
        with suppress(OSError):
            path.unlink()
    shutil.rmtree(record, ignore_errors=True)
    with suppress(OSError):
        record.parent.rmdir()


def imitate(git: Git, repository: Repository, copy: Path) -> None:
    """Give the copy of a submodule, or of another nested repository, a `.git` of its own that borrows the objects."""
    store = copy / ".git"
    for name in "objects/info", "refs":
        (store / name).mkdir(parents=True)
    (store / "objects/info/alternates").write_bytes(lines([quoted(repository.common_dir / "objects")]))
    _copy(repository.common_dir, store, _SHARED)
    _copy(repository.git_dir, store, _STATE)
    # Git takes no `core.worktree` from an included file, so the original's does not lead it back there.
    include = lines(["[include]", f"path = {quoted(repository.common_dir / 'config')}"])
    reftable = b"[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n"
    (store / "config").write_bytes(
        config_header(repository.object_format) + reftable * _is_reftable(repository) + include
    )
    _write_head(git, repository, store, "main")


def history(store: Path) -> History:
    """What a `.git` holds. It stays the same when git moves the folder, as `git rm` does with a submodule's."""
    paths = [store / part for part in _HISTORY]
    paths += [Path(parent, name) for path in paths for parent, _, names in os.walk(path) for name in names]
    found = ((path, path.lstat()) for path in paths if path.is_file())
    return frozenset((str(path.relative_to(store)), status.st_size, status.st_mtime_ns) for path, status in found)


def has_new_history(folder: Path, known: Collection[History]) -> bool:
    """Whether a `.git`, or a folder of submodules' repositories, has objects or refs that it was not given."""
    for parent, folders, files in os.walk(folder):
        if "HEAD" in files:
            if history(Path(parent)) not in known:
                return True
            folders[:] = {"modules"} & {*folders}
    return False


def _is_reftable(repository: Repository) -> bool:
    return repository.settings.get("extensions.refstorage") == "reftable"


def _write_head(git: Git, repository: Repository, store: Path, unborn: str) -> None:
    head = repository.head
    if not _is_reftable(repository):
        (store / "HEAD").write_bytes(lines([head or f"ref: refs/heads/{unborn}"]))
        return
    (store / "HEAD").write_bytes(b"ref: refs/heads/.invalid\n")
    (store / "reftable").mkdir(exist_ok=True)
    # A branch could not be deleted as a file is, so a first commit goes to a ref that only this worktree has.
    command = ("update-ref", "--no-deref", "HEAD", head) if head else ("symbolic-ref", "HEAD", "refs/worktree/job")
    # These commands are the only ones here that have a hook, and newer versions of git also take hooks from settings.
    hooks = [key.removesuffix("command") for key in repository.settings if key.startswith("hook.")]
    off = [word for hook in hooks if hook.endswith(".") for word in ("-c", f"{hook}event=")]
    git.ask(store, *off, f"--git-dir={store}", *command)


def _copy(source: Path, target: Path, patterns: tuple[str, ...]) -> None:
    for path in (path for pattern in patterns for path in source.glob(pattern)):
        with suppress(FileNotFoundError):
            status = path.stat()
            if content := read_plain(path):
                (copy := target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))  # Git trusts an index by its age.
